// The small pieces that every page uses.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";

const COPIED_MILLIS = 1500;
const TONES = {
  running: "busy",
  waiting: "warn",
  stuck: "bad",
  completed: "good",
  failed: "bad",
};
let fields = 0;

export const pill = (text, tone = "plain") => h(`span.pill.${tone}`, format.sentence(text));
export const jobLink = (id, ...label) =>
  h("a", { href: `#/jobs/${id}` }, label.length ? label : id);
export const empty = (title, ...body) => h("div.empty", h("h2", title), h("p", body));
export const button = (label, onclick, kind = "plain") =>
  h(`button.${kind}`, { type: "button", onclick }, label);

export function status(job) {
  const name = job.progress.state === "stuck" ? "stuck" : job.status;
  return pill(name, TONES[name]);
}

export function time(at, text = format.clock(at)) {
  return h("time", { dateTime: at, title: at }, text);
}

export function table(name, columns, body) {
  const head = h(
    "thead",
    h(
      "tr",
      columns.map((column) => h("th", { scope: "col" }, column)),
    ),
  );
  return h("div.card.scrolls", h(`table.grid.${name}`, head, body));
}

export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div.field", h("label", { htmlFor: control.id }, label), control, help);
}

export const numberInput = (options) => h("input", { type: "number", min: 1, ...options });
export const numberIn = (input) => (input.value ? input.valueAsNumber : undefined);

/** A place for an error. `report(null)` clears it. */
export function errorLine() {
  const node = h("p.error", { role: "alert", hidden: true });
  const report = (error) => {
    node.hidden = !error;
    if (error && node.textContent !== error.message) node.textContent = error.message;
  };
  return { node, report };
}

/** A form that runs `submit(button)` once at a time and shows what it throws. Ctrl+Enter submits. */
export function form(submit, ...children) {
  const error = errorLine();
  const onsubmit = async (event) => {
    event.preventDefault();
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    error.report(null);
    await submit(event.submitter).catch(error.report);
    node.ariaBusy = null;
  };
  const onkeydown = (event) => {
    const sends = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (sends && event.target.matches("textarea")) node.requestSubmit();
  };
  const node = h("form", { onsubmit, onkeydown }, children, error.node);
  return node;
}

/** Asks before doing something. The dialog stays open, with the reason, if `run` fails. */
export function confirm({ title, body, action, kind = "danger", run }) {
  const close = () => dialog.close();
  const buttons = h("div.actions.end", button("Go back", close), h(`button.${kind}`, action));
  const dialog = h(
    "dialog.confirm",
    { ariaLabel: title, onclose: () => dialog.remove() },
    h("h2", title),
    form(() => run().then(close), body, buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** Copies `text` itself, since selecting it on the page would change its white space. */
export function copyButton(text, what, label = "Copy") {
  const copy = async () => {
    node.textContent = (await toClipboard(text)) ? "Copied" : "Not copied";
    setTimeout(() => (node.textContent = label), COPIED_MILLIS);
  };
  const node = Object.assign(button(label, copy, "quiet.small"), { ariaLabel: `Copy ${what}` });
  return node;
}

async function toClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Over plain HTTP there is no `navigator.clipboard`.
    const supply = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", supply);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", supply);
    return copied;
  }
}

/** A `details` whose body is built when first opened. `memory.open` outlives a redraw. */
export function fold(name, summary, build, memory = {}) {
  const node = h(`details.${name}`, { open: Boolean(memory.open) }, h("summary", summary));
  const ontoggle = () => {
    memory.open = node.open;
    if (node.open && node.childElementCount === 1) node.append(h("div.unfolded", build()));
  };
  ontoggle();
  return Object.assign(node, { ontoggle });
}
