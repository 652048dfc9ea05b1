"""Builds a turn's request. The prefix comes from stored bytes, so every runner sends the same."""

import asyncio
import re
from typing import Any, NamedTuple

from longturn.core import prompt
from longturn.core.model.capabilities import Capabilities
from longturn.core.model.definition import MAX_TOKENS, MEMORY, Definition
from longturn.core.model.state import Job
from longturn.core.model.values import encode
from longturn.core.projections import evidence
from longturn.core.projections.conversation import Conversation

COMPACTION_BETA = "compact-2026-09-04"
RESUMPTION_BETA = "resumption-2026-10-08"
BINDING_BETA = "thinking-binding-controls-2026-08-01"

# A turn's time limit is five minutes, plus the time that its `max_tokens` take at a slow pace.
SLOWEST_TOKENS_PER_SECOND = 35
TIME_TO_BEGIN_SECONDS = 300
REFRESH_SECONDS = 60.0

_MEMORY_TOOL = {"type": "memory_20250818", "name": MEMORY}
_WEB_TOOL = re.compile(r"web_(?:search|fetch)_(\d{8})")
_FIRST_WEB_TOOLS_IN_CODE = "20260209"


class Request(NamedTuple):
    """An encoded request, its beta headers, and the seconds that its reply may take."""

    body: bytes
    betas: tuple[str, ...]
    time_limit: float
    held_until: asyncio.Event | None = None  # the API must not have all of it before this is set


def max_tokens(job: Job, model: Capabilities) -> int:
    return min(job.max_tokens, model.max_output)


def build(
    job: Job, definition: Definition, conversation: Conversation, model: Capabilities
) -> Request:
    fields, betas = _with_prompt(job, definition, conversation, model)
    last = None
    if job.turn.resumable and (cut := conversation.resumption):
        fields["resumption"] = {"type": "enabled", "token": cut.token}
        fields |= {"container": cut.container} if cut.container else {}
        last = {"role": "assistant", "content": cut.content}
    elif (summary := job.turn.summary) and summary.by_turn:
        last = {"role": "user", "content": [{"type": "text", "text": summary.instructions}]}
    before, after = (
        encode(fields)[:-1] + b',"messages":[',
        b",%b]}" % encode(last) if last else b"]}",
    )
    body = conversation.enclosed(before, after, summary_as_text=not model.compaction)
    return Request(body, betas, _time_limit(fields))


def for_refresh(
    job: Job, definition: Definition, conversation: Conversation, model: Capabilities
) -> Request:
    """The job's latest request again. It reads the cache, and asks for no output."""
    fields, betas = _with_prompt(job, definition, conversation, model)
    del fields["stream"]
    before = encode(fields | {"max_tokens": 0})[:-1] + b',"messages":['
    body = conversation.enclosed(before, b"]}", not model.compaction, as_asked=True)
    return Request(body, betas, REFRESH_SECONDS)


def _with_prompt(
    job: Job, definition: Definition, conversation: Conversation, model: Capabilities
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """All of a request but its messages, and its betas."""
    fields = _fields(job, definition, model)
    fields |= _prompt(job, definition, conversation.instructions, model)
    betas = list(definition.agent.betas)
    if job.turn.compacting:
        fields |= _summary_fields(job)
    elif job.context.container:
        fields["container"] = job.context.container
    if "compaction" in fields or (model.compaction and conversation.opens_with_compaction):
        betas.append(COMPACTION_BETA)
    if job.context.drop_mismatched_thinking and "thinking" in fields:
        fields["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        betas.append(BINDING_BETA)
    # With it, a reply that waits for a server tool could be continued only by its token.
    plain = not (job.turn.compacting or job.context.reply_unfinished)
    if job.turn.resumable or (model.resumption and plain):
        fields["resumption"] = {"type": "enabled"}
        betas.append(RESUMPTION_BETA)
    return fields, tuple(betas)


def for_grader(job: Job, definition: Definition, question: str, model: Capabilities) -> Request:
    """Nothing of it is sent twice, so nothing is cached."""
    fields = _fields(job, definition, model)
    fields |= {"system": evidence.INSTRUCTIONS, "messages": [{"role": "user", "content": question}]}
    return Request(encode(fields), definition.agent.betas, _time_limit(fields))


def _time_limit(fields: dict[str, Any]) -> float:
    return float(TIME_TO_BEGIN_SECONDS + fields["max_tokens"] / SLOWEST_TOKENS_PER_SECOND)


def _fields(job: Job, definition: Definition, model: Capabilities) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "model": job.model,
        "max_tokens": max_tokens(job, model),
        "stream": True,
    }
    display = definition.agent.thinking_display
    if model.thinking == "adaptive":
        fields["thinking"] = {"type": "adaptive", "display": display}
    elif model.thinking == "budget":
        # It does not follow a raised `max_tokens`, because a new budget loses the prompt cache.
        budget = min(MAX_TOKENS[job.effort] // 4, model.max_output // 2)
        fields["thinking"] = {"type": "enabled", "budget_tokens": budget, "display": display}
    if effort := model.effort_for(job.effort):
        fields["output_config"] = {"effort": effort}
    return fields


def _prompt(
    job: Job, definition: Definition, instructions: str, model: Capabilities
) -> dict[str, Any]:
    """The agent's part and the job's each end in a breakpoint, so jobs share as much as agrees."""
    tools, marker = definition.offer(job.tools), {"type": "ephemeral", "ttl": job.cache.lifetime}
    # Release 0.1 bought an hour for the system prompt, even at `low` effort.
    shared = marker | {"ttl": "1h"} if job.cache.by_effort else marker
    if not model.programmatic_calls:
        tools = tuple(map(_called_directly, tools))
    if not model.tool_search:
        tools = tuple(_loaded(tool) for tool in tools if not prompt.is_tool_search(tool))
    if definition.agent.memory and model.memory_tool:
        tools = tuple(_MEMORY_TOOL if tool["name"] == MEMORY else tool for tool in tools)
    if instructions and not definition.system:
        tools = (*tools[:-1], tools[-1] | {"cache_control": shared})
    texts = filter(None, (definition.system, instructions))
    system = [{"type": "text", "text": text, "cache_control": shared} for text in texts]
    return {"cache_control": marker, "tools": tools} | ({"system": system} if system else {})


def _summary_fields(job: Job) -> dict[str, Any]:
    if (summary := job.turn.summary) is None:
        return {"compaction": {"type": "summarize"}}
    if not summary.by_turn:
        return {"compaction": {"type": "summarize", "instructions": summary.instructions}}
    return {"tool_choice": {"type": "none"}} if summary.tools_off else {}


def _loaded(tool: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in tool.items() if key != "defer_loading"}


def _called_directly(tool: dict[str, Any]) -> dict[str, Any]:
    """Newer web tools are called from code unless they are told otherwise."""
    version = _WEB_TOOL.fullmatch(str(tool.get("type")))
    if version and version[1] >= _FIRST_WEB_TOOLS_IN_CODE:
        return tool | {"allowed_callers": ["direct"]}
    return tool
