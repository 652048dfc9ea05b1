// Folds a job's stream into what its page shows. It touches no element, so a long history is cheap.
//
// `entries` are the transcript, `spans` the timeline and `events` the log itself. Each list only
// grows, and an item's `version` rises whenever it changes. Unknown types of event are skipped.

import * as format from "../lib/format.js";

// The event types that add nothing to the transcript or the timeline, and why.
export const SILENT = {
  "job.checkin": "The page shows the current progress already.",
  "call.recorded": "The call that gets it shows it.",
  "grade.requested": "The grader's turn follows.",
  "cache.refreshed": "It changes only what the job has spent.",
  "memory.viewed": "Its call shows it.",
  "memory.changed": "Its call shows it.",
  "hook.completed": "The events after it show what follows from it.",
  "hook.requested": "`tool.uncertain` or the job's activity says what is being checked.",
};

const NOTES = {
  nudge: "Nudged the agent to finish",
  repair: "Asked the agent to repair its answer",
  loop: "Warned the agent that it is looping",
  late_result: "Told the agent of a late result",
  revise: "Sent the agent back to work",
  fork: "Told the agent about the original",
  interrupted: "Told the agent that it was interrupted",
};

const SIGNALS = { callback: "its callback", person: "its result by hand" };

const by = (who) => (who ? ` by ${who}` : "");
const tookEffect = (happened) => (happened ? "took effect" : "did not take effect");
const onBehalf = (who, whom) => (whom ? `${who} for ${whom}` : who);
const seconds = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;

function change(item, changes) {
  return item && Object.assign(item, changes, { version: item.version + 1 });
}

export class Log {
  entries = [];
  spans = [];
  events = [];
  #calls = new Map();
  #open = new Set(); // the calls that have no result
  #unread = [];
  #turn = null;
  #completion = null; // the notice of it, until the job is reopened
  #now = ""; // the time of the event being folded

  get seq() {
    return this.events.at(-1)?.seq ?? 0;
  }

  take(message) {
    if (message.type === "delta") this.#delta(message);
    else if (message.type === "progress")
      change(this.#calls.get(message.call_id), { progress: message.text });
    else if (message.seq) {
      this.events.push(message);
      this.#fold(message);
    }
  }

  #fold({ type, data, time }) {
    this.#now = time;
    this.#folds[type]?.(data, this.#calls.get(data.call_id));
  }

  /** Adds a message that a subagent sent to the user, at its time. */
  relay({ job, seq, time, data: { text, level } }, agent) {
    const entry = { kind: "message", key: `${job}/${seq}`, at: time, text, level, job, agent };
    this.entries.splice(this.entries.findLastIndex(({ at }) => at <= time) + 1, 0, entry);
  }

  /** Applies what no event says: how the job and the subagents in its `family` stand now. */
  stand(job, family) {
    for (const call of this.#open) {
      const standing = standingOf(call, job, family);
      if (standing !== call.standing) change(call, { standing });
    }
    const count = job.uncertain?.length;
    const title = count
      ? `Completed, with ${format.plural(count, "unsettled write")}`
      : "Completed";
    if (this.#completion && this.#completion.title !== title)
      change(this.#completion, { title, tone: count ? "warn" : "good" });
  }

  #folds = {
    "job.submitted": ({ input, by, parent }) => this.#said("Task", input, parent?.job ?? by),
    "event.inherited": ({ event, time }) => this.#fold({ type: event.type, data: event, time }),
    "job.forked": ({ origin }) => {
      for (const call of this.#open) this.#close(change(call, { state: "stopped" }).span);
      this.#open.clear();
      this.#completion = null;
      this.#endTurn({});
      this.#notice("dry", `Forked from ${origin.job}. What is above happened there`);
    },
    "job.redefined": ({ to }) =>
      this.#notice("plain", `Moved to the latest definition${by(to.by)}`),
    "grade.completed": ({ grade: { result, explanation }, usage, cost_usd }) => {
      this.#endTurn({ blocks: [], usage, cost_usd });
      this.#notice(result === "satisfied" ? "good" : "warn", `Grade: ${result}`, {
        more: explanation,
      });
    },
    "job.started": ({ by: who }) =>
      this.#notice("plain", who ? `Started early${by(who)}` : "Its time has come"),
    "job.replied": () => this.#notice("plain", "Replied, and waits for its background calls"),
    "message.received": ({ text, input, by }) =>
      this.#unread.push(change(this.#said("Message", input ?? text, by), { unread: true })),
    "secrets.replaced": ({ names, by: who }) =>
      this.#notice("plain", `Secrets replaced${by(who)}: ${names.join(", ")}`),
    "job.completed": ({ output }) => {
      const value = typeof output === "string" ? undefined : output;
      this.#completion = this.#notice("good", "Completed", { value });
    },
    "job.failed": ({ error }) => {
      const request = error.request_id ? ` (request ${error.request_id})` : "";
      this.#notice("bad", `Failed: ${error.code}`, { text: error.message + request });
    },
    "job.cancelled": (data) => this.#notice("plain", `Cancelled${by(data.by)}`),
    "job.resumed": (data) => this.#resumed(data),
    "turn.started": ({ turn, attempt, compacting, grading, results_only }) => {
      if (!results_only)
        for (const entry of this.#unread.splice(0)) change(entry, { unread: false });
      const aside = (compacting && "Summarizing") || (grading && "Grading");
      const span = this.#span("model", aside || `Turn ${turn}`);
      this.#turn = this.#add("turn", { turn, attempt, aside, span, live: true, blocks: [] });
    },
    "turn.completed": ({ content, usage, cost_usd, model }) =>
      this.#endTurn({ blocks: content, usage, cost_usd, model }),
    "turn.interrupted": ({ text, cause }) =>
      this.#endTurn({ blocks: [{ type: "text", text }], cut: cause }, "bad"),
    "turn.retried": ({ turn, cause, message, wait, model, resumption }) => {
      this.#endTurn({ blocks: [] }, resumption ? undefined : "bad");
      const how = `${wait ? ` after ${format.duration(wait)}` : ""}${model ? ` on ${model}` : ""}`;
      if (resumption) this.#notice("plain", `Turn ${turn} reached ${cause}, and is continued`);
      else this.#notice("warn", `Turn ${turn} is tried again${how}: ${cause}`, { more: message });
    },
    "context.compacted": ({ tokens_before, tokens_after, content, sent }) => {
      this.#endTurn({ blocks: [] });
      const sizes = `${format.compact(tokens_before)} to ${format.compact(tokens_after)} tokens`;
      const summary = content[0]?.content ?? sent?.[0]?.text;
      this.#notice("plain", `Context compacted from ${sizes}`, { more: summary });
    },
    "context.trimmed": ({ note }) => this.#notice("warn", "Newest input trimmed", { more: note }),
    "note.added": ({ reason, text }) =>
      this.#notice("plain", NOTES[reason] ?? "Note", { more: text }),
    "tool.requested": ({ call_id, tool, input }) => {
      const span = this.#span("tool", tool);
      const call = this.#add("call", { id: call_id, tool, input, span, remarks: [] });
      this.#calls.set(call_id, change(call, this.#queued()));
      this.#open.add(call);
    },
    "tool.started": (_, call) => {
      change(call.span, { from: this.#now });
      change(call, { started: true });
    },
    "tool.retried": ({ cause, message }, call) =>
      this.#remark(call, `Retried (${cause}): ${message}`),
    "tool.parked": ({ detail }, call) =>
      this.#remark(call, format.withDates(detail), { state: "waiting" }),
    "tool.resumed": (_, call) => this.#remark(call, "It waits no longer.", this.#queued()),
    "tool.signalled": ({ source, by: who }, call) =>
      this.#remark(call, `It got ${SIGNALS[source] ?? "its signal"}${who ? ` from ${who}` : ""}.`),
    "tool.detached": (_, call) => this.#remark(call, "The agent goes on without waiting for it."),
    "tool.uncertain": ({ message, reconciling }, call) => {
      const asked = reconciling ? ", so its reconcile is asked" : "";
      this.#remark(call, `It may have taken effect${asked}. It started, but ${message}`, {
        state: "uncertain",
      });
    },
    "tool.escalated": ({ message }, call) =>
      this.#remark(call, `A person must settle it. ${message}`),
    "tool.resolved": (data, call) => this.#resolved(data, call),
    "tool.late": ({ content, is_error, failed }, call) => {
      const remark = `Its result arrived late: it ${is_error ? "did not take" : "took"} effect.`;
      this.#remark(call, remark, { late: content, state: is_error || failed ? "failed" : "done" });
    },
    "tool.contradicted": ({ tool, message }) =>
      this.#notice("bad", `A verdict on ${tool} was wrong`, { text: message }),
    "identity.released": ({ by: who, note }, call) =>
      this.#remark(call, `Its identity was released${by(who)}${note ? `: ${note}` : "."}`),
    "hook.retried": ({ tool, cause, message, wait }) => {
      const what = cause === "not_yet" ? "found no trace so far" : `gave no answer (${cause})`;
      const again = `It is asked again${wait ? ` after ${format.duration(wait)}` : ""}`;
      this.#notice("warn", `${tool} ${what}. ${again}`, { more: message });
    },
    "tool.completed": (data, call) => this.#completed(data, call),
    "approval.requested": (_, call) => this.#wait(call, `Approval of ${call.tool}`),
    "approval.decided": (data, call) => this.#decided(data, call),
    "question.asked": ({ question }, call) => change(this.#wait(call, "Question"), { question }),
    "question.answered": ({ text, by, on_behalf_of }) =>
      this.#said("Answer", text, onBehalf(by, on_behalf_of)),
    "question.expired": (_, call) =>
      this.#remark(call, "Nobody answered in time.", { state: "expired" }),
    "message.sent": ({ text, level }, call) => change(call, { kind: "message", text, level }),
    "schedule.skipped": ({ schedule, at }) =>
      this.#notice("warn", `The schedule ${schedule} skipped a run`, {
        text: `It started no job for ${at}, because this one has not ended.`,
      }),
    "subagent.started": ({ agent, child }, call) => {
      change(call.span, { label: `Subagent ${agent}` });
      change(call, { agent, child });
    },
  };

  #add(kind, fields) {
    const entry = { kind, key: this.seq, at: this.#now, version: 0, ...fields };
    this.entries.push(entry);
    return entry;
  }

  #said(title, input, who) {
    return this.#add("user", { title, input, who });
  }

  #notice(tone, title, fields) {
    return this.#add("notice", { tone, title, ...fields });
  }

  /** A call that has just been sent to its pool. */
  #queued() {
    return { state: "running", queuedAt: this.seq };
  }

  #span(tone, label) {
    const span = { tone, label, from: this.#now, to: null, version: 0 };
    this.spans.push(span);
    return span;
  }

  /** Ends a span, and returns how long it lasted. */
  #close(span, tone = span.tone) {
    if (!span.to) change(span, { to: this.#now, tone });
    return seconds(span.from, span.to);
  }

  #endTurn(changes, tone) {
    const turn = this.#turn;
    if (turn) change(turn, { ...changes, live: false, seconds: this.#close(turn.span, tone) });
    this.#turn = null;
  }

  /** After a reconnect the text so far comes again, so only what is past the known end is added. */
  #delta({ turn, attempt, block, kind, offset, text }) {
    const live = this.#turn;
    if (live?.turn !== turn || live.attempt !== attempt) return;
    const known = (live.blocks[block] ??= { type: kind, [kind]: "", points: 0 });
    const points = [...text];
    known[kind] +=
      offset > known.points ? `… ${text}` : points.slice(known.points - offset).join("");
    known.points = Math.max(known.points, offset + points.length);
    change(live);
  }

  #resumed({ cause, by: who, budget_usd, max_turns, model }) {
    this.#completion = null;
    const title = [
      `${cause === "retry" ? "Retried" : "Reopened"}${by(who)}`,
      budget_usd && `budget ${format.dollars(budget_usd)}`,
      max_turns && `limit ${format.plural(max_turns, "turn")}`,
      model,
    ];
    this.#notice("plain", title.filter(Boolean).join(" · "));
  }

  #remark(call, text, changes) {
    change(call, { ...changes, remarks: [...call.remarks, text] });
  }

  #wait(call, label) {
    this.#close(change(call.span, { label: `Checking ${call.tool}` }));
    return change(call, { state: "waiting", span: this.#span("person", label) });
  }

  #decided({ decision, by: sender, on_behalf_of, input, reason }, call) {
    const who = onBehalf(sender, on_behalf_of);
    const waited = format.duration(this.#close(call.span));
    const verdict = `${format.sentence(decision)}${input ? " with edits" : ""}${by(who)}`;
    const edit = input && { input, proposed: call.proposed ?? call.input };
    const next =
      decision === "approved"
        ? { ...this.#queued(), span: this.#span("tool", call.tool), ...edit }
        : { state: decision };
    this.#remark(call, `${verdict} after ${waited}${reason ? `: ${reason}` : ""}`, next);
  }

  #resolved({ happened, result, source, by: sender, on_behalf_of, note }, call) {
    const who = source === "reconcile" ? "its reconcile" : onBehalf(sender, on_behalf_of);
    const remark = `Settled${by(who)}: it ${tookEffect(happened)}.${note ? ` Note: ${note}` : ""}`;
    // A call that is still open gets the result when it completes.
    const settled = call.result === undefined ? undefined : result;
    this.#remark(call, remark, { state: happened ? "done" : "no_effect", settled });
  }

  #completed({ content, is_error, error_kind, repeat_of, dry, would_ask }, call) {
    if (would_ask) this.#remark(call, "A real run would have asked for approval.");
    if (repeat_of) this.#remark(call, `Not run, since ${repeat_of} did it.`);
    const known = !["running", "waiting", "withdrawn"].includes(call.state);
    if (dry === "recorded") this.#remark(call, "Not run. It got the original's result.");
    const ending =
      dry === "skipped"
        ? dry
        : is_error
          ? (error_kind ?? "error")
          : repeat_of
            ? "repeated"
            : "done";
    const ran = error_kind !== "not_run" && !repeat_of && !dry;
    if (!ran && call.span.tone === "tool")
      change(call.span, { label: `${call.tool}, not run`, tone: "plain" });
    const took = this.#close(call.span, is_error && ran ? "bad" : undefined);
    this.#open.delete(call);
    change(call, { state: known ? call.state : ending, standing: undefined, progress: null });
    change(call, { result: content, seconds: ran ? took : undefined });
  }
}

/** What an open call is doing, if that is not what its last event says. */
function standingOf(call, job, family) {
  const child = family.find((member) => member.id === call.child);
  if (child) return child.progress.state === "stuck" ? "stuck" : child.status;
  if (call.state !== "running" || call.started) return undefined;
  if (job.seq < call.queuedAt) return "queued";
  if (job.progress.state === "ended") return "held";
  return job.queued_calls?.includes(call.id) ? "queued" : undefined;
}
