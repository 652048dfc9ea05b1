"""The oracle's checks that nothing is stuck: each wait has its row, and all comes to rest."""

from longturn.store.work_queue import FENCED
from tests.simulation.policies import BACKGROUND
from tests.simulation.write_oracle import needs_a_person, pauses_for_a_person

OUT_OF_MONEY = ("budget_exceeded", "owner_budget_exceeded")


def check_rows(world, head):
    """Whatever the job waits for has a row, held by whoever the state says, and no more."""
    wanted = _wanted_rows(head)
    rows = [row for row in world.tables.work_queue.rows.values() if row.job == head.id]
    found = {r.key: (r.kind, r.token) for r in rows if r.kind not in ("publish", "link", "refresh")}
    if found != wanted:
        world.fail("P1", f"{head.id} has the rows {found}, and needs {wanted}")
    for row in rows:
        call = head.calls.get(row.key)
        if row.kind in ("parked", "expiry"):
            world.require("P11", not row.holder, f"{row.key} of {head.id} waits, and has a holder")
        elif row.key == "turn" or (call and call.claim):
            holder = call.claim if call else head.turn.runner
            held = row.holder in (holder, holder and FENCED)
            world.require("P1", held, f"the row {row.key} of {head.id} has the wrong holder")


def _wanted_rows(head):
    hooks = [hook for hook in head.hooks.values() if hook.of or not head.ending]
    wanted = {hook.id: ("call", hook.dispatch) for hook in hooks}
    wanted |= {call.id: ("parked", call.dispatch) for call in head.listeners.values()}
    for call in head.calls.values():
        under_way = call.stage == "started" or (call.parking and call.parking.kind == "signal")
        if head.ending and not (call.detached and under_way):
            continue
        if call.stage in ("queued", "started"):
            by_runner = call.tool in ("recall", "memory", "load_skill")
            wanted[call.id] = ("recall" if by_runner else "call", call.dispatch)
        elif call.stage == "parked":
            wanted[call.id] = ("parked", call.dispatch) if call.parking.key else ("expiry", 0)
        elif (call.stage, call.tool) == ("approval", "wire") or (
            (call.stage, head.agent) == ("question", "lead")
        ):
            wanted[call.id] = ("expiry", 0)
    if head.ending:
        return wanted
    attached = [call for call in head.calls.values() if not call.detached]
    if head.start_at or any(call.tool in BACKGROUND for call in attached):
        wanted["timer"] = ("expiry", 0)
    idle = head.start_at or (head.reply is not None and not head.unread)
    if not (idle or attached or head.paused_by or any(not hook.of for hook in hooks)):
        wanted["turn"] = ("turn", head.attempts)
    if head.check_in_seconds:
        wanted["checkin"] = ("checkin", 0)
    return wanted


def unfinished(world):
    """Once the faults have stopped: the promise that still waits to be kept, and why, or None."""
    heads, oracle = world.tables.jobs.heads, world.oracle
    for head in heads.values():
        if oracle.dry.owns(head.id):
            if not head.ending:
                return "P13", f"the dry run {head.id} waits for something"
            continue
        job = oracle.jobs[head.id]
        if not (head.ending or _waits_for_a_person(world, head) or _lacks_a_place(world, head)):
            stages = {call.id: call.stage for call in (head.calls | head.hooks).values()}
            return "P1", f"{head.id} neither ends nor waits for a person: {stages}"
        if head.parent and not (head.ending or head.parent.call_id in heads[head.parent.job].calls):
            return "P1", f"the subagent {head.id} lives on, though nobody waits for it"
        if len(job.published) < len(job.events):
            return "P5", f"not every event of {head.id} was published"
        if forgotten := [call for call in job.own_unsettled if not needs_a_person(call)]:
            return "P1", f"{forgotten[0]} is neither settled nor handed to a person"
    for job, text in oracle.messages:
        if heads[job.id].ending == "completed" and text not in job.heard:
            return "P1", f"{job.id} completed, and the model never answered {text}"
    rows = [r for r in world.tables.work_queue.rows.values() if r.kind not in ("checkin", "parked")]
    rows = [
        row for row in rows if not (row.kind == "turn" and _lacks_a_place(world, heads[row.job]))
    ]
    return ("P1", f"work is still queued: {rows}") if rows else oracle.waits.unfinished()


def _lacks_a_place(world, head):
    """Only a root whose subagents wait for a person may keep its place for good."""
    most = world.oracle.owners.limits.max_running
    heads = world.tables.jobs.heads.values()
    holders = [each for each in heads if each.place is not None]
    if not (head.owner and head.awaits_turn and not head.parent and most) or head in holders:
        return False
    world.reach("a job waits for a place")
    return len(holders) == most and all(
        each.delegates and _waits_for_a_person(world, each) for each in holders
    )


def _waits_for_a_person(world, head):
    heads, job = world.tables.jobs.heads, world.oracle.jobs[head.id]

    def waits(call):
        record, child = job.calls[call.id], heads.get(call.child)
        if call.stage == "parked":
            first = call.parking.kind == "once" and record.parked_on
            return first and needs_a_person(first) and not first.released
        if child:
            return not child.ending and _waits_for_a_person(world, child)
        return call.stage in ("approval", "question") or pauses_for_a_person(record)

    def is_out_of_money(call):
        child = heads.get(call.child)
        return child and child.error and child.error.code in OUT_OF_MONEY

    others = [c for c in head.calls.values() if c.stage != "deferred" and not is_out_of_money(c)]
    return all(map(waits, others)) if others else any(map(pauses_for_a_person, job.own_unsettled))
