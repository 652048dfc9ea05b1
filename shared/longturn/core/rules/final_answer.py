"""Whether a reply with no calls ends the job, or the model is sent back to work."""

import re
from typing import Any

from longturn.core import limits
from longturn.core.model.content import excerpt, text_of
from longturn.core.model.definition import CHECK_OUTPUT, VALIDATE_OUTPUT
from longturn.core.model.events import (
    GradeRequested,
    HookCompleted,
    HookOutcome,
    HookRequested,
    JobCompleted,
    JobReplied,
    NoteAdded,
)
from longturn.core.model.inputs import CallEnded
from longturn.core.model.state import Call
from longturn.core.model.values import Block, decode, digest, too_deep
from longturn.core.rules import arguments, json_schema
from longturn.core.rules.draft import Draft

NUDGE = (
    "You announced work and then ended your turn, which would end the job. Do the work now; or, if"
    " it is done or cannot be done, give your final answer."
)

_ANNOUNCEMENT = re.compile(
    r"(?:(?:ok(?:ay)?|alright|great|good|so|now|next|first|then)[,!]?\s+)*"
    r"(?:i(?:'ll| will|'m going to| am going to| need to)|let me|let's)\s+(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
# An offer, a wait or a refusal is an ending, though it is put in the future tense.
_ENDING = re.compile(
    r"^(?:now )?(?:be|know|not|never|wait|stop|leave|stay|stand|remain|hold|pause|need|end|wrap"
    r"|let you|keep|follow up|get back|hand|have to)\b|\b(?:if|once|when|whenever|unless|should)\b"
    r"|\?",
    re.IGNORECASE,
)
_FENCED = re.compile(r"```(?:json)?\n(.*)```", re.DOTALL)


def announces_work(text: str) -> bool:
    closing = text.strip()[-500:].replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    found = _ANNOUNCEMENT.fullmatch(re.split(r"(?<=[.!?])\s+|\n+", closing)[-1])
    return found is not None and not _ENDING.search(found["rest"])


def final_text(reply: list[Block]) -> str:
    """The reply's text after its last server tool, which is the answer rather than the search."""
    last = max((i for i, block in enumerate(reply) if "tool_use_id" in block), default=-1)
    return text_of(reply[last + 1 :])


def conclude(draft: Draft, reply: list[Block]) -> None:
    agent, text = draft.definition.agent, final_text(reply)
    if draft.job.calls:
        draft.emit(JobReplied(text=text))
    elif agent.autonomous and draft.job.nudges < limits.NUDGES and announces_work(text):
        draft.emit(NoteAdded(reason="nudge", text=NUDGE))
    elif agent.output_schema is None:
        _check(draft, text)
    else:
        _conclude_typed(draft, text, agent.output_schema)


def _conclude_typed(draft: Draft, text: str, schema: dict[str, Any]) -> None:
    value, problem = _parse(text.strip())
    value = arguments.conform(value, schema)
    if problem is None and draft.definition.agent.validator_pool:
        given = {"output": value, "schema": digest(schema)}
        hook_id = f"output-{draft.job.seq}"
        draft.emit(HookRequested(call_id=hook_id, tool=VALIDATE_OUTPUT, input=given))
    else:
        _accept_or_repair(draft, value, problem or json_schema.violation(value, schema))


def take_judgement(draft: Draft, hook: Call, judged: CallEnded) -> None:
    """The app's own type or check has accepted the answer (`ok`), or has refused it (`error`)."""
    value, accepted = hook.input["output"], judged.outcome == "ok"
    outcome: HookOutcome = "ok" if accepted else "error"
    draft.emit(HookCompleted(call_id=hook.id, tool=hook.tool, outcome=outcome))
    if hook.tool == CHECK_OUTPUT:
        return _finish(draft, value) if accepted else _send_back(draft, judged)
    if not accepted:
        return _accept_or_repair(draft, value, excerpt(judged.error, limits.ERROR_CHARS))
    # Programs rely on an output that fits its schema, so take the type's form of one that does not.
    if _violation(draft, value) and not judged.result_lost:
        converted, problem = _parse(text_of(judged.content))
        value = value if problem else converted
    return _accept_or_repair(draft, value, None)


def judge_by_schema(draft: Draft, hook: Call) -> None:
    draft.emit(HookCompleted(call_id=hook.id, tool=hook.tool, outcome="withdrawn"))
    _accept_or_repair(draft, hook.input["output"], _violation(draft, hook.input["output"]))


def _violation(draft: Draft, value: Any) -> str | None:
    return json_schema.violation(value, draft.definition.agent.output_schema or {})


def _accept_or_repair(draft: Draft, value: Any, problem: str | None) -> None:
    if problem is None:
        _check(draft, value)
        return
    note = f"Your answer does not fit its schema: {problem}. Answer again, with only the JSON."
    _ask_for_repair(draft, note, f"The answer does not fit the agent's output type: {problem}")


def _check(draft: Draft, value: Any) -> None:
    if draft.definition.agent.validate_output and not draft.job.unread:
        hook_id = f"output-{draft.job.seq}"
        draft.emit(HookRequested(call_id=hook_id, tool=CHECK_OUTPUT, input={"output": value}))
    else:
        _finish(draft, value)


def _send_back(draft: Draft, judged: CallEnded) -> None:
    why = excerpt(f"{judged.error} {judged.suggestion}".strip(), limits.ERROR_CHARS)
    note = f"Your answer was not accepted: {why}\nPut that right, and answer again."
    _ask_for_repair(draft, note, f"The agent's validate_output refuses the answer: {why}")


def _ask_for_repair(draft: Draft, note: str, failure: str) -> None:
    draft.emit(NoteAdded(reason="repair", text=note))
    if draft.job.repairs > limits.OUTPUT_REPAIRS:
        draft.fail("invalid_output", failure)


def _finish(draft: Draft, value: Any) -> None:
    if draft.job.unread:
        return  # a message came while it was judged, and a turn follows
    graded = draft.job.has_rubric or draft.definition.agent.rubric
    draft.emit(GradeRequested(output=value) if graded else JobCompleted(output=value))


def _parse(text: str) -> tuple[Any, str | None]:
    fenced = _FENCED.fullmatch(text)
    try:
        value = decode(fenced[1] if fenced else text)
    except ValueError as error:
        return None, f"it is not JSON ({error})"
    if too_deep(value):
        return None, f"it is nested more than {limits.JSON_DEPTH} levels deep"
    return value, None
