import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from longturn import Agent, DefinitionError, Image, ToolContext, ToolError, tool
from longturn.declare.errors import InvalidArguments
from longturn.sandbox import Sandbox
from longturn.service import ids
from longturn.service.errors import Misconfigured
from longturn_simulator import Call, Reply
from tests.sandbox.kit import Kit, preflight
from tests.support.waiting import until


@pytest.fixture
def kit(directory):
    return Kit(directory, output_kib=1)


def test_a_failing_command_gives_both_streams_and_its_exit_code(kit):
    assert kit.shell(command="echo out; echo err >&2; exit 3") == "out\nerr\n[exit code 3]"


def test_python_imports_what_was_written_and_edited(kit):
    kit.write(path="shop/prices.py", text="TEA = 2\n")
    kit.edit(path="shop/prices.py", old="2", new="3")
    assert kit.python(code="from shop import prices; print(prices.TEA)") == "3\n[exit code 0]"


@pytest.mark.parametrize("path", ["-rf", "a b/$(touch x)'\"\n;", "/tmp/é"])
def test_any_name_is_only_a_name(kit, path):
    kit.write(path=path, text="\0é\r\n")
    assert kit.read(path=path) == "\0é\r\n"


def test_a_path_with_a_nul_is_invalid(kit):
    with pytest.raises(InvalidArguments):
        kit.read(path="a\0b")


@pytest.mark.parametrize(("old", "count"), [("z", 0), ("a", 2)])
def test_an_edit_that_does_not_match_one_place_changes_nothing(kit, old, count):
    kit.write(path="f", text="aba")
    with pytest.raises(ToolError, match=f"occurs {count} times"):
        kit.edit(path="f", old=old, new="c")
    assert kit.read(path="f") == "aba"


def test_edits_made_at_once_all_take_effect_and_keep_the_mode(kit):
    kit.shell(command="echo 'echo 1 2 3 4' >run; chmod +x run")
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda n: kit.edit(path="run", old=n, new=f"x{n}"), "1234"))
    assert kit.shell(command="./run") == "x1 x2 x3 x4\n[exit code 0]"


def test_a_long_file_is_read_in_pieces(kit):
    kit.write(path="f", text="a" * 1024 + "rest")
    assert kit.read(path="f") == "a" * 1024 + "\n[more follows, from offset 1024]"
    assert kit.read(path="f", offset=1024) == "rest"


@pytest.mark.parametrize("fitting", [1, 3])
def test_no_character_is_split_between_two_pieces(kit, fitting):
    start = "a" * (1024 - fitting)
    kit.write(path="f", text=f"{start}😀rest")
    assert kit.read(path="f") == f"{start}\n[more follows, from offset {len(start)}]"
    assert kit.read(path="f", offset=len(start)) == "😀rest"


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-8"])
def test_a_file_with_a_byte_order_mark_is_read_and_edited_as_text(kit, codec):
    data = f"\ufeff{'a' * 510}😀{'b' * 508}".encode(codec)
    getattr(kit, "import")(ToolContext(files=["f"], fetch=lambda _: data), name="f")

    kit.edit(path="f", old="😀", new="🙂é")

    start, _, offset = kit.read(path="f").partition("\n[more follows, from offset ")
    assert start + kit.read(path="f", offset=int(offset[:-1])) == f"{'a' * 510}🙂é{'b' * 508}"


def test_an_attachment_goes_in_and_comes_out_byte_for_byte(kit):
    data = bytes(range(256)) * 5000
    getattr(kit, "import")(ToolContext(files=["a.png"], fetch=lambda _: data), name="a.png")
    assert kit.export(path="/work/a.png").data == data
    assert isinstance(kit.read(path="a.png"), Image)


def test_a_missing_attachment_is_answered_with_those_there_are(kit):
    with pytest.raises(ToolError, match=r"Its files are: a\.csv"):
        getattr(kit, "import")(ToolContext(files=["a.csv"]), name="b.csv")


@pytest.mark.parametrize(
    ("making", "problem"), [("truncate -s 33M f", "larger than 32 MiB"), ("mkfifo f", "no such")]
)
def test_what_cannot_be_handed_back_is_refused(kit, making, problem):
    kit.shell(command=making)
    with pytest.raises(ToolError, match=problem):
        kit.export(path="f")


async def test_only_unused_workspaces_are_removed(directory):
    (outside := directory / "outside").write_text("kept")
    earlier, workspaces = Kit(directory, keep=None), directory / "workspaces"
    for job in ("old", "recent"):
        command = f"mkdir d; ln -s {directory} d/link; chmod 0 d ."
        earlier.shell(ToolContext(idempotency_key=f"{job}-c1"), command=command)
    os.utime(workspaces / "job-old" / "lock", (0, time.time() - 7200))

    Kit(directory, keep=3600).shell(ToolContext(idempotency_key="new-c1"), command="true")

    await until(lambda: sorted(os.listdir(workspaces)) == ["job-new", "job-recent"])
    assert outside.read_text() == "kept"
    again = earlier.shell(ToolContext(idempotency_key="recent-c2"), command="chmod 700 d; ls d")
    assert again == "link\n[exit code 0]"


@pytest.mark.parametrize(
    "options", [{"timeout": None}, {"memory_mib": 1}, {"read_only": ["/tmp/a"]}, {"env": {"A": 1}}]
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(DefinitionError, match=f"Sandbox: `{next(iter(options))}` must be"):
        Sandbox("workspaces", **options)


def test_workspaces_that_commands_could_read_are_refused(directory):
    with pytest.raises(Misconfigured, match="could read the others' files"):
        preflight(Sandbox(directory / "workspaces", read_only=[directory]))


def test_the_trial_waits_while_another_executors_sweep_looks_at_it(directory, monkeypatch):
    monkeypatch.setattr(ids, "token", lambda: "x")
    (trial := directory / "workspaces" / "job-trial-x").mkdir(parents=True)
    with open(trial / "lock", "ab") as sweep:
        fcntl.flock(sweep, fcntl.LOCK_EX)
        waiting = SimpleNamespace(sleep=lambda _: sweep.close())
        monkeypatch.setattr("longturn.sandbox.directories.time", waiting)

        preflight(Sandbox(directory / "workspaces"))

    assert not trial.exists()


def test_without_bubblewrap_a_command_does_not_run(kit, directory, monkeypatch):
    monkeypatch.setenv("PATH", str(directory))
    with pytest.raises(ToolError, match="bwrap is not on PATH"):
        kit.shell(command=f": >{directory}/ran")
    assert not (directory / "ran").exists()


async def test_without_isolation_only_the_sandboxs_executor_refuses_to_start(
    stack, directory, monkeypatch
):
    @tool(effect="read")
    def ping() -> str:
        """Answer."""
        return "pong"

    (bwrap := directory / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    bwrap.chmod(0o755)
    monkeypatch.setenv("PATH", str(directory))
    agent = Agent(name="agent", tools=[ping, *Sandbox(directory / "w", pool="sandbox").tools()])
    await stack.add_gateway()

    await stack.add_executor(agent, pools=["agent"])
    with pytest.raises(Misconfigured, match=r"bwrap: No permissions\. .* create user namespaces"):
        await stack.add_executor(agent, pools=["sandbox"])
    stack.services.pop()
    assert os.listdir(directory / "w") == []


async def test_the_calls_of_one_turn_run_in_the_models_order(stack, directory):
    steps = [
        Call("sandbox_write", {"path": "say.sh", "text": "echo old"}),
        Call("sandbox_edit", {"path": "say.sh", "old": "old", "new": "new"}),
        Call("sandbox_shell", {"command": "sh say.sh"}),
    ]
    agent = Agent(name="agent", tools=Sandbox(directory).tools())
    await stack.start(agent, [Reply(*steps, *steps)])

    await stack.run()

    assert [("new" in r.text, r.is_error) for r in stack.results[2::3]] == [(True, False)] * 2
