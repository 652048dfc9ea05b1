// Every approval and question that waits for a person.

import { get } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { decisionCard, waitKey } from "../parts/decision.js";
import { button, empty, errorLine, pill } from "../parts/widgets.js";

const REFRESH_MILLIS = 3000;

// Cards never move: new ones go last and settled ones stay, so nobody approves the wrong one.
export function inboxPage({ signal }) {
  const error = errorLine();
  const list = h("div.stack");
  const footer = h("div");
  const open = new Map();
  const known = new Set();
  let pages = 1;

  const settle = (key, outcome) => {
    const card = open.get(key);
    if (!open.delete(key)) return;
    card.classList.add("settled");
    card.querySelector("fieldset").disabled = true;
    card.querySelector("h2").after(pill(outcome));
  };
  const add = (wait, key) => {
    const card = list.appendChild(decisionCard(wait));
    card.addEventListener("decided", ({ detail }) => {
      settle(key, detail);
      card.querySelector(".pill").textContent = detail; // a refresh may have settled it first
    });
    known.add(key);
    open.set(key, card);
  };
  const more = () => {
    pages += 1;
    refresh();
  };
  const load = async () => {
    const { waits, cursor } = await read(pages);
    for (const [key, wait] of waits) if (!known.has(key)) add(wait, key);
    // Past the last page that was read, a missing call may only have been pushed further down.
    if (!cursor)
      for (const key of open.keys()) if (!waits.has(key)) settle(key, "No longer waiting");
    const none = empty("Nothing is waiting", "Approvals and questions from every job appear here.");
    refill(footer, cursor ? button("Show more", more) : !open.size && none);
  };
  const refresh = poll(load, { millis: REFRESH_MILLIS, signal, report: error.report });
  list.addEventListener("decided", refresh);
  return h("div.page.narrow", h("h1", "Inbox"), error.node, list, footer);
}

async function read(pages) {
  const waits = new Map();
  let cursor = null;
  do {
    const page = await get("inbox", { cursor });
    for (const wait of page.items) waits.set(waitKey(wait), wait);
    cursor = page.cursor;
  } while (cursor && --pages);
  return { waits, cursor };
}
