"""Where a rule about owners is broken on purpose, the simulation catches it."""

import pytest

from longturn.core.masking import Mask
from longturn.core.rules import calls, owners
from tests.simulation.test_histories import first_failure
from tests.simulation.world import FIRST_OWNED, OWNED_EVERY


@pytest.mark.parametrize(
    ("where", "name", "broken", "promise"),
    [
        (Mask, "text", lambda _, text: text, "P12"),
        (calls, "_is_allowed", lambda *_: True, "P3"),
        (owners, "over_budget", lambda _: None, "cap"),
        (owners, "place_for", lambda *_: None, "max_running"),
    ],
)
def test_it_is_caught(monkeypatch, where, name, broken, promise):
    monkeypatch.setattr(where, name, broken)

    assert first_failure(OWNED_EVERY, FIRST_OWNED).failure[0] == promise
