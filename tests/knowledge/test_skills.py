"""Skills: how their folders are read, and how a job gets them."""

import asyncio
import sysconfig
from pathlib import Path

import PIL.Image
import pytest

from longturn import Agent, DefinitionError
from longturn.core import limits
from longturn_simulator import Call, Pause, Reply
from tests.attachments.samples import saved
from tests.support.waiting import until

CLEAN = (
    "---\nname: brew\ndescription: Brews tea. Use when: thirsty, or at #5.\n---\n\nBoil é.\nPour.\n"
)


def skill(folder, text=CLEAN, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in {"SKILL.md": text, **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


def read(*paths):
    agent = Agent(name="agent", skills=paths)
    return agent.spec().skills, agent.warnings()


def load(name="brew", **given):
    return Call("load_skill", {"name": name, **given})


def described(as_):
    return CLEAN.replace("Brews tea. Use when: thirsty, or at #5.", as_)


@pytest.mark.parametrize(
    "written",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        "\n" + CLEAN.replace("---\n", "--- \n"),
        described('"Brews tea. Use when: thirsty, or at #5."  # why'),
        described(">-\n  Brews tea. Use when:\n\n  thirsty, or at #5.\nmetadata:\n  name: other"),
        described("Brews tea.\n  Use when: thirsty, or at #5.\nallowed-tools: Bash(git: *) ["),
        described("\n  'Brews tea. Use when: thirsty, or at #5.'"),
    ],
)
def test_a_skill_as_people_save_it_is_the_same_as_a_clean_one(tmp_path, written):
    (found,), warnings = read(skill(tmp_path / "saved" / "brew", written))

    assert (found.description, found.body) == (
        "Brews tea. Use when: thirsty, or at #5.",
        "Boil é.\nPour.",
    )
    assert (found.name, warnings) == ("brew", [])


def test_a_folder_of_skills_gives_those_that_are_usable_and_warns_of_the_rest(tmp_path):
    skill(tmp_path / "tea", CLEAN.replace("brew", "Brew Tea"))
    skill(tmp_path / "group" / "nameless", "---\ndescription: d\n---\n")
    skill(tmp_path / "mute", "---\nname: mute\n---\n")
    skill(tmp_path / "plain", "# Notes")
    skill(tmp_path / ".git" / "hidden")

    found, warnings = read(tmp_path)

    assert [each.name for each in found] == ["nameless", "brew-tea"]
    for words in ("both be brew-tea", "both be nameless", "no `description`", "front matter, "):
        assert any(words in warning for warning in warnings), words


def test_no_link_leads_out_of_a_skill_and_its_scripts_lose_their_carriage_returns(tmp_path):
    (tmp_path / "secret").write_text("hush")
    files = {"a.sh": b"\xef\xbb\xbfls\r\n", "a.csv": "1\r\n", ".env": "hush"}
    folder = skill(tmp_path / "brew", **files)
    for name, target in {"out": "../secret", "up": "..", "in": "a.csv", "loop": "loop"}.items():
        (folder / name).symlink_to(target)

    (found,), warnings = read(folder / "SKILL.md")

    assert found.files == {"a.csv": b"1\r\n", "a.sh": b"ls\n", "in": b"1\r\n"}
    assert len(warnings) == 3


def test_a_mistake_in_skills_names_its_cause(tmp_path, monkeypatch):
    one, two = skill(tmp_path / "1" / "brew"), skill(tmp_path / "2" / "brew")
    (linked := tmp_path / "linked").mkdir()
    (linked / "SKILL.md").symlink_to(one / "SKILL.md")
    (tmp_path / "empty").mkdir()
    mistakes = {
        "both skills named brew": [one, two],
        "not a folder": [tmp_path / "none"],
        "no folder with a SKILL.md": [tmp_path / "empty"],
        "leads out of its folder": [linked],
        "a list of folders": [7],
    }
    for why, paths in mistakes.items():
        with pytest.raises(DefinitionError, match=why):
            read(*paths)
    monkeypatch.setattr(limits, "SKILL_BYTES", 10)
    with pytest.raises(DefinitionError, match="Move large files"):
        read(one)


def test_the_skills_that_other_packages_ship_are_read():
    installed = Path(sysconfig.get_path("purelib"))
    folders = ["fastapi/.agents/skills", "playwright/driver/package/lib/tools/skills"]

    found, warnings = read(*(installed / folder for folder in folders))

    assert {"fastapi", "playwright-cli"} <= {each.name for each in found if each.files}
    assert warnings == []


async def test_the_model_sees_a_description_and_loads_the_rest_when_it_asks(stack, tmp_path):
    files = {
        "more/a.md": "Steep.".encode("utf-16"),
        "cup.png": saved(PIL.Image.new("RGB", (9, 9)), "PNG"),
        "b.bin": b"\0\1",
    }
    wanted = ["./more\\a.md", "cup.png", "b.bin", "../brew/SKILL.md", "/etc/passwd"]
    calls = [load(), *(load(file=file) for file in wanted), load("other")]
    await stack.start(
        Agent(name="agent", skills=skill(tmp_path / "brew", **files)), [Reply(*calls)]
    )

    await stack.run()

    first = stack.model.requests[0]
    assert ("- brew: Brews tea." in first.system, "Boil" in str(first.body)) == (True, False)
    body, text, image, *refused = stack.results
    assert ("Boil é." in body.text, "more/a.md" in body.text, text.text) == (True, True, "Steep.")
    assert image.content[0]["type"] == "image"
    assert [each.is_error for each in refused] == [True] * 4


async def test_a_skill_loaded_at_step_3_outlasts_two_summaries_and_a_deploy(stack, tmp_path):
    deployed, large = asyncio.Event(), {"input_tokens": 5_000}
    step = Call("recall", {"query": "nothing"})
    script = [Reply(step), Reply(Pause(deployed), step), Reply(load())]
    script += [Reply(step, usage=large), Reply(step), Reply(step, usage=large), Reply(step)]
    folder = skill(tmp_path / "brew")
    await stack.start(Agent(name="agent", skills=folder), script, compact_at_tokens=4_000)
    job_id = await stack.submit()
    await until(lambda: len(stack.model.requests) == 2)
    await stack.add_executor(Agent(name="agent", skills=skill(folder, CLEAN + "Add milk.")))
    await stack.executor.stop()
    deployed.set()

    await stack.at_rest(job_id)

    assert len(await stack.events(job_id, "context.compacted")) == 2
    last = str(stack.model.requests[-1].messages)
    assert (last.count("Boil é."), "Add milk." in last) == (1, False)


async def test_skills_that_do_not_fit_after_a_summary_are_named(stack, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RESTORED_SKILL_CHARS", 60)
    for name in ("first", "second"):
        skill(tmp_path / name, CLEAN.replace("brew", name))
    script = [Reply(load("first"), load("second"), usage={"input_tokens": 5_000})]
    await stack.start(Agent(name="agent", skills=tmp_path), script, compact_at_tokens=4_000)

    await stack.run()

    said = stack.model.requests[-1].last_text
    assert ('<skill name="second">' in said, "had also loaded first." in said) == (True, True)


def test_a_copy_of_an_agent_keeps_its_skills_and_a_binary_that_looks_like_a_script_is_whole(
    tmp_path,
):
    skill(tmp_path / "brew")
    (tmp_path / "brew" / "app.pyz").write_bytes(archive := b"#!/usr/bin/env python3\nPK\0\r\n")

    (copied,) = Agent(name="agent", skills=tmp_path.glob("*")).replace(name="other")._spec.skills

    assert copied.files["app.pyz"] == archive
