"""What an agent remembers, through the real services."""

import asyncio

import pytest

from longturn import Agent, AsyncClient, ClientError, DefinitionError, tool
from longturn.core import limits
from longturn_simulator import Call, Pause, Reply
from tests.owners.steps import KEY, by_task, token
from tests.support.waiting import until

AGENT = Agent(name="agent", memory=True)
NOTES = "/memories/notes.md"
FILES = "/v1/agents/agent/memory"


def do(command, path=NOTES, **given):
    return Call("memory", {"command": command, "path": path, **given})


def rename(old, new):
    return Call("memory", {"command": "rename", "old_path": old, "new_path": new})


async def results_of(stack, job):
    return [each["content"] for each in await stack.events(job["id"], "tool.completed")]


async def test_a_later_job_of_the_same_owner_remembers_and_no_other_does(stack):
    script = by_task(Learn=[Reply(do("create", file_text="Likes tea."))], Use=[Reply(do("view"))])
    other = Agent(name="other", memory=True)
    await stack.start(AGENT, script)
    await stack.add_executor(other)
    first = await stack.run(input="Learn.", owner="ada")

    assert await results_of(stack, await stack.run(input="Use.", owner="ada")) == ["1\tLikes tea."]
    for stranger in ({"owner": "bob"}, {}, {"owner": "ada", "agent": "other"}):
        assert (
            "does not exist"
            in (await results_of(stack, await stack.run(input="Use.", **stranger)))[0]
        )
    (file,) = (await stack.get(f"{FILES}?owner=ada"))["files"]
    assert (file["path"], file["job"]) == ("notes.md", first["id"])
    assert {"type": "memory_20250818", "name": "memory"} in stack.model.requests[0].body["tools"]


async def test_the_commands_of_one_turn_apply_in_order(stack):
    calls = [
        do("view", "/memories"),
        do("create", file_text="a\x0cb\0\nc"),
        do("insert", insert_line=1, insert_text="new\n"),
        do("str_replace", old_str="c", new_str="é"),
        do("create", "/memories/x/y/z/deep", file_text="12345"),
        rename("/memories/notes.md", "/memories/x/n"),
        rename("/memories/x/", "/memories/w"),
        do("view", "/memories/"),
        do("view", "/memories/w/n", view_range=[2, -1]),
        do("view", "/memories/w/y/z/deep"),
        do("delete", "/memories/w/y"),
    ]
    await stack.start(AGENT, [Reply(*calls)])

    said = await results_of(stack, await stack.run())

    assert said[0] == "/memories is empty."
    assert said[7:9] == ["12 bytes\t/memories/w/n\n5 bytes\t/memories/w/y/", "2\tnew\n3\té"]
    assert (await stack.get(f"{FILES}/w/n"))["text"] == "a\x0cb\0\nnew\né\n"
    memory = await stack.get(FILES)
    assert [file["path"] for file in memory["files"]] == ["w/n"]
    assert [change["version"] for change in memory["changes"]] == [7, 6, 5, 4, 3, 2, 1]


async def test_a_bad_command_changes_nothing_and_says_why(stack):
    outside = ["/etc/passwd", "notes", "/memoriesx/a", "/memories/../a", "/memories/%2E%2e/a"]
    outside += ["/memories//a", "/memories/a\\b", "/memories/a\0", "/memories/" + "a" * 201]
    bad = [
        *((do("create", path, file_text="x"), "path") for path in outside),
        (do("create", "/memories", file_text="x"), "below"),
        (do("delete", "/memories"), "below"),
        (do("create", file_text="x"), "exists"),
        (do("create", f"{NOTES}/a", file_text="x"), "exists"),
        (do("create", "/memories/big", file_text="é" * limits.MEMORY_FILE_BYTES), "Split it"),
        (do("create", "/memories/b"), "needs `file_text`"),
        (do("str_replace", old_str="a", new_str="b"), "occurs 2 times"),
        (do("insert", insert_line=9, insert_text="x"), "from 0 to 1"),
        (do("view", view_range=[0]), "view_range"),
        (rename(NOTES, f"{NOTES}/in"), "exists"),
        (do("delete", "/memories/none"), "does not exist"),
        (do("forget"), "Invalid arguments"),
    ]
    await stack.start(AGENT, [Reply(do("create", file_text="a a"), *(call for call, _ in bad))])

    await stack.run()

    for result, (_, why) in zip(stack.results[1:], bad, strict=True):
        assert (result.is_error, why in result.text) == (True, True), result
    assert len((await stack.get(FILES))["changes"]) == 1


async def test_jobs_on_two_runners_that_edit_at_once_lose_nothing(stack):
    def script(request):
        edit = do("str_replace", old_str="END", new_str=f"{request.first_text} END")
        return "Done." if request.turn else Reply(edit)

    await stack.start(AGENT, script)
    await stack.add_runner()
    await stack.call("PUT", f"{FILES}/notes.md", {"text": "END"})

    await asyncio.gather(*(stack.run(input=str(n)) for n in range(20)))

    words = (await stack.get(f"{FILES}/notes.md"))["text"].split()
    assert sorted(words) == sorted(["END", *map(str, range(20))])


@pytest.mark.parametrize("first", [do("view"), do("view", "/memories")])
async def test_a_job_cannot_delete_or_insert_by_a_view_that_is_out_of_date(stack, first):
    edited = asyncio.Event()
    blind = [do("str_replace", old_str="old", new_str="own"), do("delete")]
    blind.append(do("insert", insert_line=0, insert_text="x"))
    script = [Reply(first), Reply(Pause(edited), *blind), Reply(do("view"), do("delete"))]
    await stack.start(AGENT, script)
    await stack.call("PUT", f"{FILES}/notes.md", {"text": "old"})
    job_id = await stack.submit()
    await until(lambda: len(stack.model.requests) == 2)
    await stack.call("PUT", f"{FILES}/notes.md", {"text": "old, and corrected"})
    edited.set()

    said = await results_of(stack, await stack.at_rest(job_id))

    assert ["has changed meanwhile" in each for each in said[1:4]] == [False, True, True]
    assert said[4:] == ["1\town, and corrected", "Deleted."]


async def test_a_dry_run_reads_the_memory_and_leaves_it_alone(stack):
    await stack.start(AGENT, [Reply(do("delete"), do("view"))])
    await stack.call("PUT", f"{FILES}/notes.md", {"text": "kept"})
    before = await stack.get(FILES)

    skipped, viewed = await results_of(stack, await stack.run(dry_run=True))

    assert ("dry run" in skipped, viewed) == (True, "1\tkept")
    assert await stack.get(FILES) == before


async def test_where_the_api_lacks_its_type_it_is_an_ordinary_tool(stack):
    await stack.start(AGENT, [Reply(do("create", file_text="x"))], unsupported="memory_tool")

    assert await results_of(stack, await stack.run()) == ["Created."]
    (offered,) = (t for t in stack.model.requests[0].body["tools"] if t["name"] == "memory")
    assert "type" not in offered


async def test_people_correct_and_delete_it_without_overwriting_what_they_have_not_seen(
    stack, monkeypatch
):
    await stack.start(AGENT, secret_key=KEY)
    path, whose = "a b/ü?#%.md", {"owner": "ada+1"}
    async with AsyncClient(stack.url, "") as client:
        first = await client.write_memory("agent", path, "\ufeffone\r\n", version=0, **whose)
        assert (first.text, first.by) == ("one\n", "local")
        await client.write_memory("agent", f"/memories/{path}", "two", version=1, **whose)
        with pytest.raises(ClientError, match="changed meanwhile"):
            await client.write_memory("agent", path, "three", version=1, **whose)
        assert (await client.read_memory("agent", path, **whose)).text == "two"
        monkeypatch.setattr(limits, "MEMORY_FILES", 1)
        with pytest.raises(ClientError, match="at most 1 files"):
            await client.write_memory("agent", "second", "", **whose)
        with pytest.raises(ClientError, match="Did you mean agent"):
            await client.memory("agnet")
        assert (await stack.call("DELETE", f"{FILES}/a b?onwer=ada"))[0] == 422
        assert (await stack.call("GET", FILES, headers=await token(stack, "ada")))[0] == 403

        await client.delete_memory("agent", "a b", **whose)

        memory = await client.memory("agent", **whose)
    assert (memory.files, [c.command for c in memory.changes]) == ([], ["delete", "write", "write"])


async def test_an_agent_without_memory_keeps_its_own_tool_of_that_name(stack):
    @tool(effect="read")
    def memory() -> str:
        """Ours."""
        return "Mine."

    await stack.start(Agent(name="agent", tools=[memory]), [Reply(Call("memory"))])

    assert await results_of(stack, await stack.run()) == ["Mine."]
    with pytest.raises(DefinitionError, match="memory is a built-in tool"):
        Agent(name="agent", tools=[memory], memory=True)
