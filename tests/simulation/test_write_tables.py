"""The tables of uncertain writes, identities and files behave alike in memory and in Postgres."""

import asyncio

import pytest
from msgspec.structs import replace

from longturn.core.model import work
from longturn.core.model.events import Parent
from longturn.core.model.memory import Change, Edit, Scope
from longturn.core.model.writes import Changes, Identity, IdentityChange, UncertainWrite, Verdict
from longturn.store.uncertain_writes import Attempt
from tests.simulation.test_store import AT, LATER, commit, job, store
from tests.support.waiting import until

__all__ = ["store"]

BELOW = Parent("j", "c9", "j", 1)
HAPPENED = Verdict(happened=True, source="person", by="ada", note="Seen.\0")


def uncertain(call_id, identity="", job="j", root="j", tool="t"):
    fixed = {"nonce": "n", "seq": 1, "since": AT, "claim": "claim", "why": "It broke.\0"}
    given = {"job": job, "root": root, "call_id": call_id, "tool": tool, "identity": identity}
    return UncertainWrite(**given, **fixed, input={"a": "\0"}, cause="failed")


def identity(id, key="k", alias="a", tool="t", seconds=None):
    shown = {"values": "{}", "input": "{}", "others": "", "since": AT, "seconds": seconds}
    return Identity(id=id, tool=tool, key=key, alias=alias, job=id, call_id="c1", **shown)


async def take(store, wanted):
    return await commit(store, job(wanted.job, seq=2), changes=Changes(taken=wanted))


async def change(store, id, seq, status, **more):
    changes = Changes(identities=[IdentityChange(id=id, status=status, **more)])
    assert await commit(store, job(id, seq=seq), changes=changes)


async def begin(store, *ids):
    for id in ids:
        await commit(store, job(id))


async def test_an_uncertain_write_matches_its_identity_and_any_that_cannot_be_compared(store):
    same, other, unlike = uncertain("c1", "a:1"), uncertain("c2", "a:2"), uncertain("c3", "b:\0")
    await begin(store, "j", "stranger")
    added = [same, other, unlike, uncertain("c4", tool="u")]
    await commit(store, job(seq=2), changes=Changes(added))
    strangers = [uncertain("c1", "a:1", "stranger", "stranger")]
    await commit(store, job("stranger", seq=2), changes=Changes(strangers))

    assert await store.uncertain_writes.like("j", "t", "a:1") == (same, unlike)


async def test_only_a_commit_that_wins_changes_uncertain_writes(store):
    writes, added = store.uncertain_writes, [uncertain(f"c{n}") for n in (1, 2, 3)]
    await begin(store, "j")
    await commit(store, job("child", parent=BELOW))
    await commit(store, job(seq=2), changes=Changes(added))
    losing = Changes([uncertain("c4")], cleared=["j/c3"])
    assert not await commit(store, job(seq=2), changes=losing)

    await commit(store, job("child", seq=2, parent=BELOW), changes=Changes(cleared=["j/c1"]))
    await commit(store, job(seq=3), changes=Changes(concluded={"c2": HAPPENED}))

    assert await writes.like("j", "t", "") == (added[2],)
    assert await writes.of_call("j", "c2") == [replace(added[1], verdict=HAPPENED)]


async def test_a_root_lists_its_subagents_unsettled_writes_and_accepted_ones_stay(store):
    root = job(seq=2, has_uncertain_writes=True)
    child = job("child", seq=2, parent=BELOW, has_uncertain_writes=True)
    await begin(store, "j")
    await commit(store, job("child", parent=BELOW))
    await commit(store, root, changes=Changes([uncertain("c1")]))
    await commit(store, child, changes=Changes([uncertain("c2", job="child")], cleared=["j/c1"]))

    found = await store.uncertain_writes.unsettled([root, child])

    assert {key: [w.id for w in writes] for key, writes in found.items()} == {
        "j": ["j/c1", "child/c2"],
        "child": ["child/c2"],
    }


async def test_only_its_own_claim_shows_that_a_write_is_running(store):
    await begin(store, "j")
    await commit(store, job(seq=2), changes=Changes([uncertain("c1"), uncertain("c2")]))

    await store.uncertain_writes.note_running(
        [Attempt("j", "c1", "claim"), Attempt("j", "c2", "x")]
    )

    (first,), (second,) = [await store.uncertain_writes.of_call("j", c) for c in ("c1", "c2")]
    assert (bool(first.running_at), second.running_at) == (True, None)


@pytest.mark.parametrize("rival", [{"alias": "other"}, {"key": "other"}])
async def test_a_commit_that_loses_the_identity_stores_nothing(store, rival):
    await begin(store, "first", "second", "third")
    assert await take(store, identity("first"))

    assert not await take(store, identity("second", **rival))

    assert (await store.jobs.load("second")).seq == 1
    assert await take(store, identity("third", tool="u"))


async def test_a_commit_that_loses_its_job_takes_no_identity(store):
    await begin(store, "first")
    await commit(store, job("first", seq=2))

    assert not await take(store, identity("first"))

    assert await store.identities.taken("t", "k", "a") is None


async def test_of_many_commits_at_once_one_takes_the_identity(store):
    ids = [f"j{n}" for n in range(20)]
    await begin(store, *ids)

    assert sum(await asyncio.gather(*(take(store, identity(id)) for id in ids))) == 1


@pytest.mark.parametrize(("freed", "retaken"), [("freed", True), ("released", False)])
async def test_a_late_answer_takes_back_a_freed_identity_but_no_released_one(store, freed, retaken):
    await begin(store, "first")
    await take(store, identity("first"))
    await change(store, "first", 3, freed)
    assert await store.identities.taken("t", "k", "a") is None

    await change(store, "first", 4, "done", result="Paid.")

    taken = await store.identities.taken("t", "k", "a")
    assert (taken and taken.result) == ("Paid." if retaken else None)


async def test_a_late_answer_leaves_the_identity_to_a_call_that_has_taken_it_since(store):
    await begin(store, "first", "second")
    await take(store, identity("first"))
    await change(store, "first", 3, "freed")
    await take(store, identity("second"))

    await change(store, "first", 4, "done")

    assert (await store.identities.taken("t", "k", "a")).id == "second"


async def test_an_identity_expires_only_once_its_write_is_done(store):
    await begin(store, "first", "second")
    await take(store, identity("first", seconds=1e-6))
    await change(store, "first", 3, "uncertain")
    assert await store.identities.taken("t", "k", "a")

    await change(store, "first", 4, "done")

    async def is_free():
        return await store.identities.taken("t", "k", "a") is None

    await until(is_free)
    assert await take(store, identity("second"))


async def test_a_wakeup_makes_due_only_the_calls_parked_on_its_key(store):
    parked = [
        work.ParkedWork(job="j", call_id=f"c{n}", waits_for=f"k{n}", dispatch=1) for n in (1, 2)
    ]
    await commit(store, job(), *((item, LATER) for item in parked))

    await store.work_queue.wake(["k2"])

    assert await store.work_queue.take_due(["parked"], 10, LATER) == [parked[1]]


def edit(version, path="a", owner="o", **more):
    change = Change(version=version, command="any", path=path, at=AT)
    return Edit(scope=Scope("agent", owner), change=change, **more)


async def test_of_the_commits_that_edit_one_version_of_a_memory_only_one_is_stored(store):
    await begin(store, *"jkl")
    edits = {id: Changes(memory=edit(1, text=f"{id}\0")) for id in "jkl"}

    won = await asyncio.gather(*(commit(store, job(id, seq=2), changes=edits[id]) for id in "jkl"))

    (winner,) = (id for id, stored in zip("jkl", won, strict=True) if stored)
    assert (await store.memories.read(Scope("agent", "o"), "a")).text == f"{winner}\0"
    assert sorted([(await store.jobs.load(id)).seq for id in "jkl"]) == [1, 1, 2]
    assert not await commit(store, job(winner, seq=2), changes=Changes(memory=edit(2, text="")))
    assert (await store.memories.read(Scope("agent", "o"))).version == 1


async def test_an_edit_moves_and_deletes_only_its_own_owners_files(store):
    for owner in ("o", ""):
        assert await store.memories.correct(edit(1, "a", owner, text="one"))
        assert await store.memories.correct(edit(2, "b", owner, text="é"))
    assert await store.memories.correct(edit(3, moved={"b": "c/d"}, deleted=("a",)))

    own, other = [await store.memories.read(Scope("agent", owner), "c/d") for owner in ("o", "")]

    assert [(f.path, f.size, f.version) for f in own.files.values()] == [("c/d", 2, 3)]
    assert (own.text, other.text, list(other.files)) == ("é", None, ["a", "b"])
