# `docker compose up` runs all of longturn with a simulated model. See docs/deploying.md.
name: longturn

x-longturn: &longturn
  image: longturn:local # built by `migrate`
  pull_policy: never
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings:
  - &database LONGTURN_DATABASE_URL=postgresql://longturn:${POSTGRES_PASSWORD:-longturn}@postgres:5432/longturn
  - &bus LONGTURN_NATS_URL=nats://nats:4222
  - &migrated { migrate: { condition: service_completed_successfully } }
  - &healthy { condition: service_healthy }
  - &timing { interval: 5s, timeout: 5s, retries: 6, start_period: 60s }
  # The image has no curl.
  - &fetch import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: longturn
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-longturn}
      POSTGRES_DB: longturn
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *timing
      # Check over TCP. During the first setup, a temporary server answers on the Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=longturn]

  nats:
    image: nats:2.15-alpine
    restart: unless-stopped
    command: [nats-server, --jetstream, --store_dir=/data, --port=4222, --http_port=8222]
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data"]
    healthcheck:
      <<: *timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  migrate:
    <<: *longturn
    build: .
    restart: "no"
    command: [migrate]
    environment: [*database, *bus]
    networks: [default, database]
    depends_on: { postgres: *healthy, nats: *healthy }

  gateway:
    <<: *longturn
    command: [gateway, --host=0.0.0.0, --port=8700]
    environment:
      - *database
      - *bus
      - LONGTURN_MODEL_ALIASES
      - LONGTURN_NOTIFY_ALLOW
      - LONGTURN_CORS_ORIGINS
      - LONGTURN_SECRET_KEY
      - LONGTURN_TOKEN
      # The public token must not be able to spend your money. If a real model is selected, this
      # variable is renamed, and the gateway refuses to start until you set your own token.
      - "${ANTHROPIC_API_KEY:+_}${ANTHROPIC_AUTH_TOKEN:+_}${ANTHROPIC_PROFILE:+_}\
        ${ANTHROPIC_FEDERATION_RULE_ID:+_}${LONGTURN_PROVIDER:+_}\
        LONGTURN_TOKEN=${LONGTURN_TOKEN:-try-longturn}"
    ports: ["127.0.0.1:8700:8700"]
    networks: [default, database]
    depends_on: *migrated
    stop_grace_period: 30s
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8700/readyz"]

  agent-runner:
    <<: *longturn
    command: [runner, --host=0.0.0.0, --port=8701]
    environment:
      - *database
      - *bus
      - LONGTURN_SECRET_KEY
      # Credentials in files need a mount as well. See docs/providers.md.
      - ANTHROPIC_API_KEY
      - ANTHROPIC_AUTH_TOKEN
      - ANTHROPIC_BASE_URL
      - ANTHROPIC_CUSTOM_HEADERS
      - ANTHROPIC_WORKSPACE_ID
      - ANTHROPIC_PROFILE
      - ANTHROPIC_FEDERATION_RULE_ID
      - ANTHROPIC_ORGANIZATION_ID
      - ANTHROPIC_SERVICE_ACCOUNT_ID
      - ANTHROPIC_IDENTITY_TOKEN
      - LONGTURN_PROVIDER
      - LONGTURN_MODEL_ALIASES
      - LONGTURN_MODEL_IDS
      - LONGTURN_CACHE_REFRESH
      - AWS_REGION
      - AWS_BEARER_TOKEN_BEDROCK
      - AWS_ACCESS_KEY_ID
      - AWS_SECRET_ACCESS_KEY
      - AWS_SESSION_TOKEN
      - ANTHROPIC_BEDROCK_BASE_URL
      - ANTHROPIC_BEDROCK_MANTLE_BASE_URL
      - ANTHROPIC_VERTEX_PROJECT_ID
      - ANTHROPIC_VERTEX_BASE_URL
      - CLOUD_ML_REGION
      - ANTHROPIC_FOUNDRY_RESOURCE
      - ANTHROPIC_FOUNDRY_BASE_URL
      - ANTHROPIC_FOUNDRY_API_KEY
      - AZURE_TENANT_ID
      - AZURE_CLIENT_ID
      - AZURE_CLIENT_SECRET
      # If a real model is selected, these two are renamed, so no key goes to the simulator.
      - "${ANTHROPIC_API_KEY:+_}${ANTHROPIC_AUTH_TOKEN:+_}${ANTHROPIC_PROFILE:+_}\
        ${ANTHROPIC_FEDERATION_RULE_ID:+_}${LONGTURN_PROVIDER:+_}\
        ANTHROPIC_API_KEY=simulated"
      - "${ANTHROPIC_API_KEY:+_}${ANTHROPIC_AUTH_TOKEN:+_}${ANTHROPIC_PROFILE:+_}\
        ${ANTHROPIC_FEDERATION_RULE_ID:+_}${LONGTURN_PROVIDER:+_}\
        ANTHROPIC_BASE_URL=http://simulator:8704"
    networks: [default, database]
    depends_on: { <<: *migrated, simulator: *healthy }
    stop_grace_period: 66m # one minute more than the time to drain. An idle runner exits at once.
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8701/readyz"]

  tool-executor:
    <<: *longturn
    command: [executor, longturn_cli.demo.refunds, --host=0.0.0.0, --port=8702]
    environment: [*bus, LONGTURN_URL, LONGTURN_DEMO_STORE=/data/orders.db]
    volumes: ["demo-shop:/data"]
    # This makes Compose stop executors first, while a runner can still store their last results.
    depends_on: { agent-runner: *healthy }
    stop_grace_period: 66m
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8702/readyz"]

  notifier:
    <<: *longturn
    command: [notifier, --host=0.0.0.0, --port=8703, --grace=30]
    environment:
      - *database
      - *bus
      - LONGTURN_CONSOLE_URL
      - LONGTURN_NOTIFY_TARGETS
      - LONGTURN_WEBHOOK_SECRET
    networks: [default, database]
    # The notifier works without NATS, so it does not wait for `migrate`, which waits for NATS.
    # Like every service that uses Postgres, it migrates the schema itself if it has to.
    depends_on: { postgres: *healthy }
    stop_grace_period: 45s
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8703/readyz"]

  simulator:
    <<: *longturn
    command: [simulator, --host=0.0.0.0, --port=8704, --pace=0.03]
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8704/stats"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      # Any local user can view the dashboard. Nobody can log in with the default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/longturn.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./monitoring/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./monitoring/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./monitoring/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: { prometheus: *healthy }
    healthcheck:
      <<: *timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

networks:
  # Executors are not on this network, so a tool cannot reach Postgres.
  database: { internal: true }

volumes:
  postgres:
  nats:
  demo-shop:
  prometheus:
  grafana:
