"""The commands for owners, and so the client's methods."""

import io
import json
from datetime import UTC, datetime

import pytest

from longturn import Client, ClientError

pytestmark = pytest.mark.usefixtures("client")


def test_a_job_gets_its_own_settings_and_is_found_by_them(longturn, client, monkeypatch):
    monkeypatch.setenv("CRM", "hunter2")
    own = (
        "--owner",
        "ann",
        "--instructions",
        "Be brief.",
        "--tools",
        "",
        "--model",
        "claude-opus-5",
    )
    job_id = longturn(
        "submit", "desk", "Find \x1b[2Jme.", *own, "--secret", "CRM", "--metadata", '{"n": 7}'
    ).out.strip()
    job, today = client.wait(job_id), datetime.now(UTC).date()

    assert (job.owner, job.tools, job.model, job.secrets) == ("ann", [], "claude-opus-5", ["CRM"])
    listed = longturn(
        "jobs", "find", "--owner", "ann", "--metadata", "n=7", "--until", str(today)
    ).out
    assert (job_id in listed, "Find" in listed, "\x1b" in listed) == (True, True, False)
    assert longturn("jobs", "lost", "--owner", "ann").out == "No jobs.\n"
    assert "secrets   CRM" in longturn("show", job_id).out
    since = datetime.fromisoformat(job.created_at)
    assert [each.id for each in client.jobs(owner="ann", metadata={"n": 7}, since=since).jobs] == [
        job_id
    ]


def test_a_secret_is_never_taken_from_the_command_line(longturn):
    for given in ("CRM=hunter2", "hunter2"):
        ran = longturn("submit", "desk", "Go.", "--secret", given)
        assert (ran.code, "hunter2" in ran.err) == (2, False)


def test_a_message_takes_files_and_secrets(longturn, client, tmp_path, monkeypatch):
    job_id = client.run("Go.").id
    (tmp_path / "a.txt").write_text("Hello.")
    monkeypatch.setenv("CRM", "hunter2")

    assert longturn("send", job_id).code == 2
    assert longturn("send", job_id, "--secret", "CRM").code == 0
    assert longturn("send", job_id, "--file", "a.txt").code == 0

    assert client.download(job_id, "a.txt") == b"Hello."
    assert "Secrets replaced: CRM" in longturn("watch", job_id).out


def test_one_limit_changes_and_the_other_stays(longturn):
    longturn("owner", "bea", "--monthly-budget-usd", "5", "--max-running", "2")

    shown = json.loads(longturn("owner", "bea", "--max-running", "none", "--json").out)

    assert (shown["monthly_budget_usd"], shown["max_running"]) == (5, None)
    assert "$5.00 a month" in longturn("owner", "bea").out


def test_usage_a_token_and_an_erasure(longturn, client):
    job = client.run("Go.", owner="cy")
    theirs = Client(client.url, longturn("token", "cy").out.strip())

    header, row, total = map(
        str.split, longturn("usage", "--owner", "cy", "--by", "owner").out.splitlines()
    )
    assert (header[:2], row[:2], total[1:]) == (["OWNER", "TURNS"], ["cy", "1"], row[1:])
    assert longturn("erase", "cy").code == 2
    assert [each.id for each in theirs.jobs().jobs] == [job.id]

    assert longturn("erase", "cy", "--yes").code == 0
    assert longturn("usage", "--owner", "cy").out == "Nothing has been spent.\n"
    with theirs, pytest.raises(ClientError, match="revoked"):
        theirs.jobs()


def test_a_memory_is_listed_corrected_and_deleted(longturn):
    ann = ("--owner", "ann")
    assert longturn("memory", "desk", "a/b.md", "--write", "Tea.\n", *ann).out == "Written.\n"

    assert "a/b.md" in longturn("memory", "desk", *ann).out
    assert "add --owner" in " ".join(longturn("memory", "desk").out.split())
    assert longturn("memory", "desk", "a/b.md", *ann).out == "Tea.\n"
    assert longturn("memory", "desk", "a", "--delete", *ann).out == "Deleted.\n"
    assert json.loads(longturn("memory", "desk", *ann, "--json").out)["files"] == []


def test_a_memory_is_written_from_a_pipe_exactly(longturn, monkeypatch):
    def write(data):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        return longturn("memory", "desk", "a.md", "--write", "-", "--owner", "bo")

    write("Lost: \ufffd\n".encode())

    assert "not UTF-8" in write("Zoë".encode("cp1252")).err
    assert longturn("memory", "desk", "a.md", "--owner", "bo").out == "Lost: \ufffd\n"
