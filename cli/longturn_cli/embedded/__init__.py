"""A private Postgres and nats-server, run from the system's own programs."""

from longturn_cli.embedded.errors import DataDirInUse, LaunchError, MissingProgram
from longturn_cli.embedded.nats import Nats
from longturn_cli.embedded.ports import free_port
from longturn_cli.embedded.postgres import Postgres
from longturn_cli.embedded.process import GuardedProcess
from longturn_cli.embedded.programs import find_program
from longturn_cli.embedded.servers import Servers

__all__ = [
    "DataDirInUse",
    "GuardedProcess",
    "LaunchError",
    "MissingProgram",
    "Nats",
    "Postgres",
    "Servers",
    "find_program",
    "free_port",
]
