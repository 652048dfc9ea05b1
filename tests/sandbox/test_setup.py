"""What a workspace begins with: a folder, packages and skills."""

import base64
import io
import runpy
import zipfile

import PIL.Image
import pytest

from longturn import Agent, ToolContext, ToolError
from longturn.sandbox import Sandbox
from longturn.service.errors import Misconfigured
from longturn_simulator import Call, Reply
from tests.knowledge.test_skills import skill
from tests.sandbox.kit import Kit, preflight
from tests.support.deployment import ROOT


def test_each_workspace_begins_as_its_own_copy_of_a_folder(directory, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "a").write_text("one\n")
    (tmp_path / "src" / "a").chmod(0o400)
    (directory / "secret").write_text("hush")
    (tmp_path / "link").symlink_to(directory / "secret")
    kit, other = Kit(directory, start_from=tmp_path), ToolContext(idempotency_key="other")

    assert "hush" not in kit.shell(command="echo two >> src/a; cat link")

    assert kit.read(path="src/a") == "one\ntwo\n"
    assert kit.read(other, path="src/a") == (tmp_path / "src" / "a").read_text() == "one\n"
    assert kit.tools["sandbox_read"].remove_workspace("other")


def test_a_folder_that_cannot_be_started_from_stops_the_executor(directory, tmp_path):
    (tmp_path / "big").write_bytes(b"x" * 2**21)
    cases = {"not a folder": tmp_path / "none", "larger than": tmp_path, "themselves": directory}
    for why, folder in cases.items():
        with pytest.raises(Misconfigured, match=why):
            preflight(Sandbox(directory / "workspaces", start_from=folder, disk_mib=1))


def test_packages_are_installed_once_and_commands_cannot_change_them(
    directory, tmp_path, monkeypatch
):
    with zipfile.ZipFile(wheel := tmp_path / "tea-1-py3-none-any.whl", "w") as files:
        files.writestr("tea.py", "KIND = 'green'")
        files.writestr("tea-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tea\nVersion: 1")
        files.writestr("tea-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files.writestr("tea-1.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    preflight(Sandbox(directory / "workspaces", packages=str(wheel)))
    wheel.unlink()
    kit = Kit(directory, packages=str(wheel))
    kit.sandbox._checked = False

    said = kit.python(code="import tea; print(tea.KIND); open(tea.__file__, 'w')")

    assert (said.startswith("green\n"), "Read-only" in said) == (True, True)
    with pytest.raises(Misconfigured, match=r"could not install.*cofee"):
        preflight(Sandbox(directory / "workspaces", packages="cofee"))


async def test_a_job_runs_the_scripts_that_it_began_with_and_cannot_change_them(
    stack, directory, tmp_path
):
    def version(word):
        folder = skill(tmp_path / "brew", **{"bin/say": f"#!/bin/sh\r\necho {word}\r\n"})
        return Agent(name="agent", tools=Sandbox(directory).tools(), skills=folder)

    run = Call("sandbox_shell", {"command": "echo > /skills/brew/bin/say; /skills/brew/bin/say"})
    await stack.start(version("old"), ["Ready.", Reply(run), "Ran.", Reply(run)])
    job = await stack.run()
    await stack.executor.stop()
    await stack.add_executor(version("new"))

    for redefine in (False, True):
        await stack.post(f"/v1/jobs/{job['id']}/messages", text="Run it.", redefine=redefine)
        await stack.at_rest(job["id"])

    assert [result.text.splitlines()[-2] for result in stack.results] == ["old", "new"]


async def test_the_example_cleans_a_csv_with_its_skill_and_hands_back_a_chart(
    stack, directory, monkeypatch
):
    monkeypatch.setenv("WORKSPACES", str(directory))
    monkeypatch.setenv("PIP_NO_COMPILE", "0")  # pip reads this one the other way round
    example = runpy.run_path(str(ROOT / "examples" / "clean_csv.py"))
    preflight(example["sandbox"])
    scripts = "/skills/tidy-csv/scripts"
    tidy = f"{scripts}/tidy.py 'my data.csv' --encoding cp1252 && {scripts}/chart.py *.clean.csv"
    script = [
        Reply(
            Call("load_skill", {"name": "tidy-csv"}),
            Call("sandbox_import", {"name": "my data.csv"}),
        ),
        Reply(Call("sandbox_shell", {"command": tidy})),
        Reply(
            *(Call("sandbox_export", {"path": f"my data.clean.{kind}"}) for kind in ("csv", "png"))
        ),
    ]
    await stack.start(example["clean_csv"], script)
    messy = base64.b64encode("id;name\r\n007; Zoë \r\n;\r\n007;Zoë\r\n8;a,b".encode("cp1252"))
    file = {"type": "file", "name": "my data.csv", "media_type": "text/csv", "data": messy.decode()}

    job = await stack.run("clean-csv", [{"type": "text", "text": "Clean this."}, file])

    assert "Dropped 1 empty and 1 repeated." in stack.results[2].text
    files = f"{stack.url}/v1/jobs/{job['id']}/files/my data.clean"
    async with stack.http.get(f"{files}.csv") as table, stack.http.get(f"{files}.png") as chart:
        assert await table.read() == 'id,name\n007,Zoë\n8,"a,b"\n'.encode()
        assert PIL.Image.open(io.BytesIO(await chart.read())).format == "PNG"
    assert example["clean_csv"].warnings() == []


def test_a_folder_that_has_vanished_is_an_error_and_no_uncertain_write(directory, tmp_path):
    (folder := tmp_path / "start").mkdir()
    kit = Kit(directory, start_from=folder)
    kit.shell(ToolContext(idempotency_key="first"), command="true")
    folder.rmdir()

    with pytest.raises(ToolError, match="did not start"):
        kit.shell(command="true")


def test_the_model_is_not_told_a_password_in_a_packages_address(directory):
    tools = Sandbox(directory, packages="tea @ https://ada:hush@127.0.0.1/tea.whl").tools()

    assert "tea @" in (described := str([each.spec("p").description for each in tools]))
    assert "hush" not in described
