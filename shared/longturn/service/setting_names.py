"""Finds `LONGTURN_*` variables that nothing reads. It imports no settings, to stay quick."""

import difflib
import os
import re
from typing import NamedTuple

PREFIX = "LONGTURN_"
# Those of every service and command, since deployments often give them all one environment.
NAMES = {
    "CACHE_MEGABYTES",
    "CACHE_REFRESH",
    "COMPACT_AT_TOKENS",
    "CONSOLE_URL",
    "CONTEXT_MEGABYTES",
    "CORS_ORIGINS",
    "DATABASE_CONNECTIONS",
    "DATABASE_URL",
    "DECLARING_POOLS",
    "DEMO_STORE",
    "EVENTS_DAYS",
    "GRACE_SECONDS",
    "IN_FLIGHT_MEGABYTES",
    "LEASE_SECONDS",
    "LOG_LEVEL",
    "MAX_STREAMS",
    "MODEL",
    "MODEL_ALIASES",
    "MODEL_IDS",
    "NATS_CA",
    "NATS_CERT",
    "NATS_CREDENTIALS",
    "NATS_KEY",
    "NATS_MEGABYTES",
    "NATS_REPLICAS",
    "NATS_SERVER",
    "NATS_URL",
    "NOTIFY_ALLOW",
    "NOTIFY_RETRY_SECONDS",
    "NOTIFY_TARGETS",
    "NOTIFY_TIMEOUT_SECONDS",
    "PRICES",
    "PROMETHEUS_TARGETS",
    "PROVIDER",
    "RATE_LIMITS",
    "RETENTION_DAYS",
    "SECRET_KEY",
    "STALL_SECONDS",
    "TOKEN",
    "TOKENS",
    "UNSUPPORTED",
    "URL",
    "WEBHOOK_SECRET",
}
_NOT_SETTINGS = re.compile(
    r"(TEST|BENCHMARK)_\w+|\w+_UNUSED"
    # Kubernetes sets these for a Service whose name starts with `longturn`.
    r"|(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT_\d+_(TCP|UDP)\w*)"
)


class Unknown(NamedTuple):
    variable: str
    cure: str

    @property
    def problem(self) -> str:
        return f"{self.variable} is not a setting, so it has no effect."


def unknown() -> list[Unknown]:
    found = []
    for variable, value in sorted(os.environ.items()):
        name = variable.removeprefix(PREFIX)
        if name == variable or not value or name in NAMES or _NOT_SETTINGS.fullmatch(name):
            continue
        if name.endswith("PORT") and value.startswith("tcp://"):  # from Kubernetes too
            continue
        close = difflib.get_close_matches(name.upper(), NAMES, n=1, cutoff=0.7)
        cure = f"Did you mean {PREFIX}{close[0]}?" if close else "docs/operating.md lists them all."
        found.append(Unknown(variable, cure))
    return found
