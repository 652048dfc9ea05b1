"""The lines that stay on the screen: the wording of each of a job's events."""

import contextlib
from collections.abc import Callable
from datetime import datetime
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from longturn.core.model.values import Block, Content
from longturn.views import Event, Job, Wait
from longturn_cli.view import wording, writes
from longturn_cli.view.screen import Screen, status_style

THINKING_STYLE = "dim italic"
LEVEL_STYLES = {"action_required": "yellow", "warning": "red"}
# By `error_kind`: the mark, the words and the style.
ERRORS = {
    "not_run": ("-", "not run", "dim"),
    "stopped": ("-", "stopped", "dim"),
    "uncertain": ("!", "may have taken effect", "yellow"),
    "failed": ("✗", "failed", "red"),
}
DRY = {"skipped": "not run in a dry run", "recorded": "the original's result"}
# These calls are not printed, because `message.sent` and the question's wait show them in full.
MESSAGE_TOOLS = ("send_to_user", "ask_user")
# The event types that print nothing of their own, and why. The rest are in `Transcript.WORDING`.
SILENT = {
    "job.completed": "The last turn has shown the answer, and `print_summary` follows.",
    "job.replied": "The last turn has shown the reply, and the status line what goes on.",
    "job.checkin": "The status line shows the same progress.",
    "tool.started": "`tool.requested` has shown the call.",
    "hook.requested": "`tool.uncertain` or the status line says what is being checked.",
    "hook.completed": "The events after it show what follows from it.",
    "approval.requested": "`print_wait` shows it, if it is still open.",
    "question.asked": "`print_wait` shows it, if it is still open.",
    "memory.viewed": "Its call shows it.",
    "memory.changed": "Its call shows it.",
    "cache.refreshed": "It changes only what the job has spent.",
    "note.added": "It is addressed to the model.",
    "call.recorded": "The call that gets it shows it.",
    "grade.requested": "The status line says that the work is being graded.",
    "context.trimmed": "It changes only what the model is sent.",
}


class Transcript:
    """Prints a job's events, and tracks when each call began in order to show its duration."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._running_since: dict[str, datetime] = {}

    def add(self, event: Event) -> None:
        """Print an event, unless its type is silent or comes from a newer release."""
        if event.type == "tool.started":  # a write's duration leaves out its time in the queue
            self._running_since[event.data["call_id"]] = datetime.fromisoformat(event.time)
        if show := self.WORDING.get(event.type):
            show(self, event)

    def print_wait(self, wait: Wait, job_id: str) -> None:
        """Show what a person is asked to decide, with nothing truncated."""
        screen = self._screen
        whose = "" if wait.job == job_id else f" (subagent {wait.agent})"
        screen.blank_line()
        if wait.kind == "question":
            screen.paragraph(("?", "bold yellow"), (f"{wait.input['question']}{whose}", "bold"))
            for number, choice in enumerate(wait.input.get("options", ()), 1):
                screen.paragraph((f"  {number}.", "yellow"), choice)
            return
        screen.paragraph(("?", "bold yellow"), (f"Approve {wait.tool}{whose}?", "bold"))
        writes.print_arguments(screen, wait.input)
        if wait.reason:
            screen.paragraph(("  !", "red"), wait.reason)
        if wait.expires_at:
            screen.paragraph(" ", (f"Expires at {wait.expires_at}.", "dim"))

    def print_summary(self, job: Job) -> None:
        took = wording.duration(job.progress.elapsed_seconds)
        unsettled = f", with {writes.count(job)}" if job.uncertain else ""
        dry = ", as a dry run" if job.dry_run else ""
        self._screen.blank_line()
        self._screen.line(
            (
                f"{job.status.capitalize()} after {took}{unsettled}{dry}",
                f"bold {status_style(job)}",
            ),
            (f" · {wording.usage_summary(job.progress)}", "dim"),
        )

    def _job_submitted(self, event: Event) -> None:
        data = event.data
        facts = f"{event.job} · {data['model']} · effort {data['effort']}"
        dry = " · dry run" if data.get("dry_run") else ""
        self._screen.line((data["agent"], "bold"), (dry, "bold magenta"), (f" · {facts}", "dim"))
        self._user(wording.plain_text(data["input"]))
        if start_at := data.get("start_at"):
            self._screen.paragraph(("…", "yellow"), (f"It starts at {start_at}.", "yellow"))

    def _job_started(self, event: Event) -> None:
        how = f"Started early{_by(event.data)}." if event.data.get("by") else "Its time has come."
        self._screen.paragraph(("…", "dim"), (how, "dim"))

    def _job_failed(self, event: Event) -> None:
        error = event.data["error"]
        self._screen.paragraph(("✗", "red"), (f"{error['message']} ({error['code']})", "red"))

    def _job_cancelled(self, event: Event) -> None:
        self._screen.paragraph(("✗", "red"), f"Cancelled{_by(event.data)}")

    def _job_resumed(self, event: Event) -> None:
        # When a message resumes the job, `message.received` shows that.
        if event.data["cause"] == "retry":
            self._screen.paragraph(("↻", "yellow"), f"Retried{_by(event.data)}")

    def _turn_started(self, event: Event) -> None:
        self._screen.blank_line()

    def _turn_retried(self, event: Event) -> None:
        data = event.data
        if data.get("resumption"):
            return self._warn(f"Turn {data['turn']} reached {data['cause']}, and is continued.")
        what = f"Turn {data['turn']} starts again in {wording.duration(data['wait'])}"
        return self._warn(f"{what}: {wording.truncate(data['message'])}")

    def _turn_interrupted(self, event: Event) -> None:
        data = event.data
        self._blocks([{"type": "text", "text": data["text"]}])
        self._warn(f"Turn {data['turn']} was cut short: {data['cause']}")

    def _turn_completed(self, event: Event) -> None:
        self._blocks(event.data["content"])

    def _tool_requested(self, event: Event) -> None:
        data = event.data
        self._running_since[data["call_id"]] = datetime.fromisoformat(event.time)
        if data["tool"] not in MESSAGE_TOOLS:
            self._call(data["tool"], data["input"])

    def _tool_retried(self, event: Event) -> None:
        data = event.data
        what = f"{data['tool']} runs again in {wording.duration(data['wait'])}"
        self._warn(f"{what}: {wording.truncate(data['message'])}")

    def _tool_result(self, event: Event) -> None:
        data, at = event.data, datetime.fromisoformat(event.time)
        tool, since = data["tool"], self._running_since.pop(data["call_id"], None)
        took = wording.duration((at - since).total_seconds()) if since else "late"
        kind = data.get("error_kind")
        mark, words, style = ERRORS.get(kind or "", ("✗", "", "red"))
        if origin := data.get("repeat_of"):
            took = f"not run, since {origin} did it"
        elif words:
            took = words if kind == "not_run" else f"{words}, {took}"
        if dry := data.get("dry"):
            took = DRY[dry] + (", would have asked for approval" if data.get("would_ask") else "")
        if dry == "skipped":
            self._screen.paragraph(("-", "magenta"), f"{tool} ", (f"({took})", "magenta"))
            return
        result = wording.truncate(_readable(wording.plain_text(data["content"]), data["is_error"]))
        if data["is_error"]:
            self._screen.paragraph((mark, style), f"{tool} ({took}) ", (result, style))
        elif tool not in MESSAGE_TOOLS:
            self._screen.paragraph(("✓", "green"), f"{tool} ({took}) ", (result, "dim"))

    def _tool_parked(self, event: Event) -> None:
        self._screen.paragraph(("…", "yellow"), (event.data["detail"], "yellow"))

    def _tool_resumed(self, event: Event) -> None:
        self._screen.paragraph(("…", "dim"), (f"{event.data['tool']} waits no longer.", "dim"))

    def _tool_signalled(self, event: Event) -> None:
        data = event.data
        what = {"callback": "its callback", "person": "its result by hand"}
        got = f"{data['tool']} got {what.get(data['source'], 'its signal')}{_by(data, 'from')}."
        self._screen.paragraph(("»", "green"), (got, "green"))

    def _tool_detached(self, event: Event) -> None:
        goes_on = f"{event.data['tool']} goes on in the background."
        self._screen.paragraph(("…", "dim"), (goes_on, "dim"))

    def _tool_uncertain(self, event: Event) -> None:
        data = event.data
        asked = " Its reconcile is being asked." if data.get("reconciling") else ""
        self._caution(f"{data['tool']} may have taken effect.{asked}")

    def _tool_escalated(self, event: Event) -> None:
        data = event.data
        self._caution(f"A person must settle {data['tool']}. {wording.truncate(data['message'])}")

    def _tool_resolved(self, event: Event) -> None:
        data = event.data
        how = "settled by its reconcile" if data["source"] == "reconcile" else f"settled{_by(data)}"
        self._verdict(data, how, data["happened"], data.get("result"))
        if note := data.get("note"):
            self._screen.paragraph(" ", (f"Note: {note}", "dim"))

    def _tool_late(self, event: Event) -> None:
        data = event.data
        self._verdict(data, "answered late", not data["is_error"], data["content"])

    def _verdict(
        self, data: dict[str, Any], how: str, happened: bool, result: Content | None
    ) -> None:
        # A call that is still open shows the result when it completes.
        closed = data["call_id"] not in self._running_since
        text = _readable(wording.plain_text(result), not happened) if result and closed else ""
        verdict = f"{data['tool']} {how}: it {wording.took_effect(happened)}. "
        self._screen.paragraph(("»", "green"), (verdict, "green"), (wording.truncate(text), "dim"))

    def _tool_contradicted(self, event: Event) -> None:
        wrong = f"A verdict was wrong. {event.data['message']}"
        self._screen.paragraph(("!", "bold red"), (wrong, "bold red"))

    def _identity_released(self, event: Event) -> None:
        data = event.data
        note = f": {data['note']}" if data.get("note") else "."
        released = f"The identity that {data['tool']} took was released{_by(data)}{note}"
        self._screen.paragraph(("»", "yellow"), (released, "yellow"))

    def _hook_retried(self, event: Event) -> None:
        data = event.data
        if data["cause"] != "not_yet":
            return self._tool_retried(event)
        again = f"It is asked again in {wording.duration(data['wait'])}."
        return self._warn(f"{data['tool']} has found no trace of the call so far. {again}")

    def _approval_decided(self, event: Event) -> None:
        data = event.data
        # A call's duration leaves out the time that a person took.
        self._running_since[data["call_id"]] = datetime.fromisoformat(event.time)
        decision = f"{data['tool']} {data['decision']}{_by(data)}"
        edit = f" with {wording.arguments(data['input'])}" if "input" in data else ""
        edit += f": {data['reason']}" if data.get("reason") else ""
        style = "green" if data["decision"] == "approved" else "red"
        self._screen.paragraph(("»", style), (decision, style), edit)

    def _question_answered(self, event: Event) -> None:
        data = event.data
        self._screen.paragraph(("»", "green"), (f"Answered{_by(data)}: ", "green"), data["text"])

    def _question_expired(self, event: Event) -> None:
        self._screen.paragraph(("»", "red"), ("The question expired.", "red"))

    def _message_received(self, event: Event) -> None:
        self._user(wording.plain_text(event.data.get("input") or event.data["text"]))

    def _secrets_replaced(self, event: Event) -> None:
        replaced = f"Secrets replaced{_by(event.data)}: {', '.join(event.data['names'])}"
        self._screen.paragraph(("»", "dim"), (replaced, "dim"))

    def _message_sent(self, event: Event) -> None:
        data = event.data
        level = "" if data["level"] == "info" else f" ({data['level'].replace('_', ' ')})"
        style = LEVEL_STYLES.get(data["level"], "green")
        self._screen.verbatim(f"Message for you{level}", data["text"], style)

    def _schedule_skipped(self, event: Event) -> None:
        name, at = event.data["schedule"], event.data["at"]
        self._warn(f"The schedule {name} skipped {at}, because this job has not ended.")

    def _subagent_started(self, event: Event) -> None:
        hint = f"Follow {event.data['agent']} with: longturn watch {event.data['child']}"
        self._screen.paragraph(" ", (hint, "dim"))

    def _context_compacted(self, event: Event) -> None:
        sizes = f"{event.data['tokens_before']:,} tokens to {event.data['tokens_after']:,}"
        self._screen.paragraph(("~", "dim"), (f"Summarized its context from {sizes}.", "dim"))

    def _event_inherited(self, event: Event) -> None:
        data = dict(event.data["event"])
        self.add(replace(event, type=data.pop("type"), data=data, time=event.data["time"]))

    def _job_forked(self, event: Event) -> None:
        origin = event.data["origin"]
        forked = (
            f"Forked from {origin['job']} at turn {origin['turn']}. What is above happened there."
        )
        self._screen.paragraph(("~", "magenta"), (forked, "magenta"))

    def _job_redefined(self, event: Event) -> None:
        moved = f"Moved to the agent's latest definition{_by(event.data['to'])}."
        self._screen.paragraph(("~", "dim"), (moved, "dim"))

    def _grade_completed(self, event: Event) -> None:
        grade = event.data["grade"]
        style = "green" if grade["result"] == "satisfied" else "yellow"
        self._screen.paragraph(
            ("»", style), (f"Grade: {grade['result']}. ", style), grade["explanation"]
        )

    WORDING: ClassVar[dict[str, Callable[["Transcript", Event], None]]] = {
        "job.submitted": _job_submitted,
        "event.inherited": _event_inherited,
        "job.forked": _job_forked,
        "job.redefined": _job_redefined,
        "grade.completed": _grade_completed,
        "job.started": _job_started,
        "job.failed": _job_failed,
        "job.cancelled": _job_cancelled,
        "job.resumed": _job_resumed,
        "turn.started": _turn_started,
        "turn.retried": _turn_retried,
        "turn.interrupted": _turn_interrupted,
        "turn.completed": _turn_completed,
        "tool.requested": _tool_requested,
        "tool.retried": _tool_retried,
        "tool.completed": _tool_result,
        "tool.parked": _tool_parked,
        "tool.resumed": _tool_resumed,
        "tool.signalled": _tool_signalled,
        "tool.detached": _tool_detached,
        "tool.uncertain": _tool_uncertain,
        "tool.escalated": _tool_escalated,
        "tool.resolved": _tool_resolved,
        "tool.late": _tool_late,
        "tool.contradicted": _tool_contradicted,
        "identity.released": _identity_released,
        "hook.retried": _hook_retried,
        "approval.decided": _approval_decided,
        "question.answered": _question_answered,
        "question.expired": _question_expired,
        "message.received": _message_received,
        "message.sent": _message_sent,
        "secrets.replaced": _secrets_replaced,
        "schedule.skipped": _schedule_skipped,
        "subagent.started": _subagent_started,
        "context.compacted": _context_compacted,
    }

    def _user(self, text: str) -> None:
        self._screen.blank_line()
        self._screen.paragraph((">", "bold blue"), (text, "bold"))

    def _blocks(self, blocks: list[Block]) -> None:
        texts: list[str] = []  # Citations split one paragraph into many blocks.
        for block in [*blocks, {"type": "end"}]:
            if block["type"] == "text":
                texts.append(block["text"])
                continue
            if text := "".join(texts).strip():
                self._screen.paragraph("●", text)
            texts.clear()
            if block["type"] == "thinking" and block["thinking"].strip():
                self._screen.paragraph(("~", "dim"), (block["thinking"].strip(), THINKING_STYLE))
            elif block["type"] == "server_tool_use":
                self._call(block["name"], block["input"])

    def _call(self, tool: str, given: dict[str, Any]) -> None:
        shown = wording.truncate(wording.arguments(given))
        self._screen.paragraph(("→", "cyan"), (tool, "bold cyan"), f"({shown})")

    def _caution(self, text: str) -> None:
        self._screen.paragraph(("!", "bold yellow"), (text, "yellow"))

    def _warn(self, text: str) -> None:
        self._screen.paragraph(("↻", "yellow"), (text, "yellow"))


def _by(data: dict[str, Any], word: str = "by") -> str:
    by = f" {word} {data['by']}" if data.get("by") not in (None, "local") else ""
    return f"{by} for {data['on_behalf_of']}" if data.get("on_behalf_of") else by


def _readable(result: str, is_error: bool) -> str:
    """Show a JSON object as `name=value` pairs, or only its message if it is an error."""
    with contextlib.suppress(ValueError, RecursionError):
        fields = msgspec.json.decode(result, type=dict[str, msgspec.Raw])  # digits stay as written
        if is_error:
            return str(msgspec.json.decode(fields["error"])) if "error" in fields else result
        return ", ".join(f"{k}={bytes(value).decode()}" for k, value in fields.items()) or result
    return result
