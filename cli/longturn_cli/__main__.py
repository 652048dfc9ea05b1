from longturn_cli.main import main

raise SystemExit(main())
