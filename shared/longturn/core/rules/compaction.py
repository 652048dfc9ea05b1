"""When a job's context is summarized, how the summary is asked for, and what replaces it."""

from longturn.core import limits
from longturn.core.model import content
from longturn.core.model.capabilities import Capabilities
from longturn.core.model.events import ContextCompacted, SummaryRequest, Usage
from longturn.core.model.inputs import ReplyReceived
from longturn.core.model.state import Job
from longturn.core.model.values import Block
from longturn.core.projections.fold import CHARS_PER_TOKEN
from longturn.core.rules import skills
from longturn.core.rules.draft import Draft

INSTRUCTIONS = (
    "Stop here, and write a summary of this conversation. It will replace the conversation, so it"
    " must hold all that you need to carry on: the task and its constraints, what has been done and"
    " found, each action that took effect and must not be repeated, exact names, ids and figures,"
    " and what remains to do. Do not call any tool, and do not go on with the task."
)
_IN_TAGS = " Answer with the summary alone, inside <summary></summary> tags."
_BY_TURN = SummaryRequest(INSTRUCTIONS + _IN_TAGS, by_turn=True)
# Turning tools off loses the prompt cache, so it waits until asking has failed.
_TOOLS_OFF = SummaryRequest(INSTRUCTIONS + _IN_TAGS, by_turn=True, tools_off=True)
_BRIEF = SummaryRequest(
    f"{INSTRUCTIONS} Keep it under 1,500 words.{_IN_TAGS}", by_turn=True, tools_off=True
)
# One for each attempt, because a request that failed would most likely fail again.
_WITH_COMPACTION = (None, SummaryRequest(INSTRUCTIONS), _BRIEF)
_WITHOUT_COMPACTION = (_BY_TURN, _TOOLS_OFF, _BRIEF)


def is_due(job: Job, model: Capabilities, compact_at: int) -> bool:
    turn, context = job.turn, job.context
    if not job.turns or context.reply_unfinished or turn.compacted:
        return False
    if turn.summaries_failed >= limits.COMPACTION_ATTEMPTS:
        return False
    full = context.tokens >= min(compact_at, model.full_at) or (
        context.media_nearly_full and context.fresh_media
    )
    return turn.overflows > 0 or (full and context.tokens >= context.postponed_until)


def request(job: Job, model: Capabilities) -> SummaryRequest | None:
    """How to ask this time. None leaves it all to the API."""
    attempts = _WITH_COMPACTION if model.compaction else _WITHOUT_COMPACTION
    return attempts[job.turn.summaries_failed]


def replacement(draft: Draft, reply: ReplyReceived) -> ContextCompacted | None:
    """The event that puts the reply's summary in the history's place. None if it has none."""
    asked = draft.job.turn.summary
    by_turn = asked is not None and asked.by_turn
    blocks = [] if by_turn else [block for block in reply.content if block["type"] == "compaction"]
    summary = _written_summary(reply) if by_turn else _compacted_summary(blocks)
    if content.is_blank(summary):
        return None
    note = "The conversation so far has been replaced by the summary above."
    if draft.definition.offered("recall"):
        note += " Nothing is lost: `recall` searches all of it, word for word."
    note += f" Carry on from where you were. The task was first put like this:\n\n{reply.task}"
    note += skills.restored(draft.job, draft.definition.agent)
    chars = len(summary) + len(note) + len(content.text_of(reply.unanswered_text))
    if by_turn:
        note = f"<summary>\n{summary}\n</summary>\n\n{note}"
    return ContextCompacted(
        tokens_before=draft.job.context.tokens,
        tokens_after=chars // CHARS_PER_TOKEN,
        content=blocks,
        sent=[content.text_block(note), *reply.unanswered_text],
        task=reply.task,
        usage=reply.cost.usage or Usage(),
        cost_usd=reply.cost.cost_usd,
    )


def _compacted_summary(blocks: list[Block]) -> str:
    summary = blocks[0].get("content") if len(blocks) == 1 else None
    return summary if isinstance(summary, str) else ""


def _written_summary(reply: ReplyReceived) -> str:
    if reply.stop_reason != "end_turn" or any(b["type"] == "tool_use" for b in reply.content):
        return ""
    _, opened, rest = (text := content.text_of(reply.content)).partition("<summary>")
    return (rest.rsplit("</summary>", 1)[0] if opened else text).strip()
