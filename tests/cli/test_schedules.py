import json

import pytest

pytestmark = pytest.mark.usefixtures("client")

ADD = ("schedule", "report", "15 7 1 6 *", "desk", "Hello", "--timezone")


def test_a_schedule_is_added_run_paused_and_removed(longturn, client):
    assert longturn(*ADD, "Asia/Tokyo", "--max-turns", "3").out.count("-06-01 07:15 JST") == 5

    job_id = longturn("schedules", "report", "--run").out.strip()
    assert client.wait(job_id).max_turns == 3
    assert job_id in longturn("schedules", "report", "--pause").out
    assert "paused" in longturn("schedules").out
    assert json.loads(longturn("schedules", "report", "--resume", "--json").out)["next"]

    assert longturn("schedules", "report", "--remove").code == 0
    assert json.loads(longturn("schedules", "--json").out) == {"items": []}


def test_a_mistake_names_its_cure(longturn):
    assert "Did you mean Asia/Tokyo?" in longturn(*ADD, "Tokyo").err
    assert "schedules NAME --pause" in longturn("schedules", "--pause").err
    assert "only one of" in longturn("schedules", "a", "--pause", "--run").err


def test_trigger_starts_one_job_for_a_key(longturn, client):
    first, again = (longturn("trigger", "desk", '{"a": 1}', "--key", "é 1").out for _ in range(2))

    assert first == again
    assert '\n{"a": 1}\n' in client.wait(first.strip()).output


def test_a_schedule_of_dry_runs_starts_no_real_job(longturn, client):
    longturn(*ADD, "UTC", "--dry-run", "--rubric", "Be kind.")

    job_id = longturn("schedules", "report", "--run").out.strip()

    submitted = client.event(job_id, 1).data
    assert (submitted["dry_run"], submitted["rubric"]) == (True, "Be kind.")
    client.cancel(job_id)
    longturn("schedules", "report", "--remove")
