"""`validate_output` and `rubric`."""

import pytest
from pydantic import BaseModel

from longturn import Agent, DefinitionError, ToolError
from longturn.core import limits
from longturn.core.model import events as ev
from longturn.core.projections.evidence import Evidence
from longturn.testing import verdict
from longturn_simulator import Call, HttpError, Reply, Thinking
from tests.history.steps import LOOK, Shop


class Total(BaseModel):
    total: int


def graded(replies, *grades):
    left = list(grades)
    return lambda asked: left.pop(0) if asked.grading else replies[asked.turn]


async def test_code_checks_run_first_and_the_grader_sees_results_and_is_paid_for(stack):
    async def is_even(answer, ctx):
        if answer.total % ctx.metadata["by"]:
            raise ToolError("It must be even.")

    shop = Shop()
    clerk = shop.agent.replace(name="clerk")
    lead = Agent(
        name="agent", subagents=[clerk], output=Total, validate_output=is_even, rubric="Be right."
    )
    answers = ["no JSON", '{"total": 1}', '{"total": 2}', '{"total": 4}']
    replies = [
        Reply(Thinking("Secretly."), Call("delegate", {"agent": "clerk", "task": "Look."})),
        *answers,
    ]
    leads = graded(
        replies, verdict(satisfied=False, explanation="Too low."), verdict(satisfied=True)
    )
    await stack.start(
        lead, lambda a: [Reply(LOOK), "Seen."][a.turn] if a.first_text == "Look." else leads(a)
    )

    job = await stack.run(metadata={"by": 2})

    assert (job["output"], job["grade"]["result"], job["turns"]) == ({"total": 4}, "satisfied", 5)
    question, _ = (asked.first_text for asked in stack.model.requests if asked.grading)
    assert "Be right." in question
    assert 'subagent clerk: result of c1":"{\\"ok\\":true' in question
    assert "Secretly" not in question
    notes = [note["text"] for note in await stack.events(job["id"], "note.added")]
    assert ["must be even" in notes[1], "Too low." in notes[2]] == [True, True]
    paid = await stack.events(job["id"], "turn.completed", "grade.completed")
    assert job["cost_usd"] == pytest.approx(sum(each["cost_usd"] for each in paid))


async def test_work_that_never_satisfies_fails_and_a_retry_goes_on_revising(stack):
    grades = [verdict(satisfied=False)] * (limits.REVISIONS + 1)
    await stack.start(Shop().agent, graded(["Done."] * 9, *grades, verdict(satisfied=True)))

    job = await stack.run(rubric="Be right.", status="failed")

    assert (job["error"]["code"], job["grade"]["result"], job["output"]) == (
        "rubric_unsatisfied",
        "unsatisfied",
        None,
    )
    await stack.post(f"/v1/jobs/{job['id']}/retry")
    assert (await stack.at_rest(job["id"]))["turns"] == limits.REVISIONS + 2


async def test_a_grader_that_fails_passes_nothing_and_a_retry_grades_the_same_answer(stack):
    grades = ["Fine, I think.", HttpError(400), verdict(satisfied=True)]
    await stack.start(Shop().agent, graded(["Done."], *grades))

    job = await stack.run(rubric="Be right.", status="failed", max_turns=1)

    assert (job["error"]["code"], job["grade"]["result"]) == ("grader_failed", "error")
    await stack.post(f"/v1/jobs/{job['id']}/retry")
    assert (await stack.at_rest(job["id"]))["output"] == "Done."


async def test_a_check_that_keeps_refusing_text_fails_the_job(stack):
    await stack.start(
        Agent(name="agent", validate_output=lambda text, word="receipt": word in text)
    )

    job = await stack.run(status="failed")

    assert (job["error"]["code"], job["turns"]) == ("invalid_output", limits.OUTPUT_REPAIRS + 1)


async def test_the_grader_of_a_dry_run_is_told_that_it_is_one(stack):
    await stack.start(Shop().agent)

    await stack.run(rubric="It was paid.", dry_run=True)

    assert stack.model.requests[-1].first_text.startswith("This was a dry run.")


def test_evidence_stays_within_its_limit_and_keeps_the_task_and_the_latest_result():
    evidence = Evidence()
    evidence.feed(ev.MessageReceived(text="The task."))
    for n in range(3_000):
        evidence.feed(
            ev.ToolCompleted(call_id=f"c{n}", tool="t", content="x" * 900, is_error=False)
        )

    question = evidence.question("Be right.", "Done.")

    assert len(question) < limits.EVIDENCE_CHARS * 1.1
    assert all(part in question for part in ("The task.", "earlier steps", "result of c2999"))


def test_a_check_that_takes_no_answer_is_refused_at_import():
    with pytest.raises(DefinitionError, match="a function of the answer"):
        Agent(name="agent", validate_output=lambda: None)
