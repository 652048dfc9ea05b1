"""The runner's metrics, beyond those that come from events."""

from collections.abc import Sized

from prometheus_client import CollectorRegistry, Gauge, Histogram

from longturn.service.metrics import SECONDS, Bounded


class Metrics:
    def __init__(self, registry: CollectorRegistry, slots: int, held: Sized) -> None:
        Gauge("longturn_runner_slots", "Turns that it may hold.", registry=registry).set(slots)
        busy = Gauge("longturn_runner_busy_slots", "Turns that it holds.", registry=registry)
        busy.set_function(lambda: len(held))
        self._model = Bounded()
        self._first_token = Histogram(
            "longturn_time_to_first_token_seconds",
            "From sending a request to the start of its reply's first block.",
            ["model"],
            buckets=SECONDS,
            registry=registry,
        )

    def first_token(self, model: str, seconds: float) -> None:
        self._first_token.labels(self._model(model)).observe(seconds)
