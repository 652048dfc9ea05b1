// What an agent remembers for one owner. The choice is in the address, so it can be shared.

import { get, request } from "../lib/api.js";
import { h, keyed, refill } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { can } from "../lib/me.js";
import { poll } from "../lib/poll.js";
import { confirm, field, form } from "../parts/forms.js";
import { paging } from "../parts/paging.js";
import { revealed } from "../parts/values.js";
import { button, cells, empty, errorLine, fold, jobLink, table, time } from "../parts/widgets.js";

const REFRESH_MILLIS = 3000;
const COLUMNS = ["Change", "Path", "By", "When"];
const ABOUT = "What an agent keeps from one job to the next. Each owner has a memory of their own.";

export function memoryPage(visit) {
  const { filters, change } = paging(visit, ["agent", "owner"], () => refresh());
  const [error, agents] = [errorLine(), h("select", { name: "agent" })];
  const [list, footer] = [h("div.stack"), h("div.stack")];
  const opened = {};
  const show = keyed(
    list,
    (file) => `${file.address}/${file.version}`,
    (file) => card(file, (opened[file.address] ??= {}), refresh),
  );

  const load = async () => {
    if (!agents.length) await offer(agents, filters.agent);
    const { agent: chosen, owner } = filters;
    const agent = chosen || agents.options[0]?.value;
    if (!agent) return refill(footer, empty("No agent has memory", "Give one memory=True."));
    const base = `agents/${encodeURIComponent(agent)}/memory`;
    const { files, changes } = await get(base, { owner });
    const query = owner ? `?${new URLSearchParams({ owner })}` : "";
    const address = (path) => `${base}/${encodeURIComponent(path)}${query}`;
    show(files.map((file) => ({ ...file, address: address(file.path) })));
    return refill(
      footer,
      !files.length && empty(`Nothing is remembered for ${owner || "jobs with no owner"}`),
      changes.length > 0 && [h("h2", "Latest changes"), history(changes)],
    );
  };
  const refresh = poll(load, {
    millis: REFRESH_MILLIS,
    signal: visit.signal,
    report: error.report,
  });
  const head = [h("h1", "Memory"), h("p.muted", ABOUT), search(agents, filters, change)];
  return h("div.page.narrow", head, error.node, list, footer);
}

async function offer(select, chosen) {
  const names = (await get("agents")).agents.filter((each) => each.memory).map(({ name }) => name);
  const all = new Set([...names, chosen].filter(Boolean));
  select.replaceChildren(
    ...[...all].map((name) => h("option", { selected: name === chosen }, name)),
  );
}

function search(agents, filters, change) {
  const exact = { spellcheck: false, autocapitalize: "off" };
  const owner = h("input", { ...exact, name: "owner", value: filters.owner, placeholder: "None" });
  const submit = async () => change({ agent: agents.value, owner: owner.value.trim() });
  const fields = [field("Agent", agents), field("Owner", owner)];
  return form(submit, h("div.search", fields, h("button", "Show")));
}

const author = ({ job, by }) => (job ? jobLink(job) : by);

function history(changes) {
  const rows = changes.map((each) => {
    const paths = [each.path, each.new_path].filter(Boolean).join(" → ");
    const when = time(each.at, format.date(each.at));
    return h("tr", cells(COLUMNS, [each.command, h("code", revealed(paths)), author(each), when]));
  });
  return table("changes", COLUMNS, h("tbody", rows));
}

function card(file, memory, changed) {
  const error = errorLine();
  const { path, size, updated_at: at } = file;
  const text = () => {
    const shown = h("pre.plain-text");
    get(file.address).then((read) => refill(shown, revealed(read.text)), error.report);
    return shown;
  };
  const actions = can("admin") && [
    button("Edit", () => get(file.address).then((read) => edit(file, read, changed), error.report)),
    button("Delete", () => remove(file, changed)),
  ];
  return h(
    "section.card.padded.memory",
    h("header", h("h2", h("code", revealed(path))), actions),
    h("p.muted", "Changed by ", author(file), ", ", time(at, format.date(at))),
    fold("text", `Text, ${format.number(size)} bytes`, text, memory),
    error.node,
  );
}

function edit({ address }, { path, text, version }, changed) {
  const box = h("textarea", { name: "text", value: text, rows: 14, spellcheck: false });
  const save = () => {
    const headers = { "Content-Type": "application/json" };
    const body = JSON.stringify({ text: box.value, version });
    return request(address, { method: "PUT", headers, body }).then(changed);
  };
  const body = field(path, box, "Jobs get the new text the next time that they view it.");
  confirm({ title: "Correct this file", body, action: "Save", kind: "primary", run: save });
}

function remove({ address, path }, changed) {
  confirm({
    title: "Delete this file?",
    body: h("p", h("code", revealed(path)), " cannot be brought back."),
    action: "Delete file",
    run: () => request(address, { method: "DELETE" }).then(changed),
  });
}
