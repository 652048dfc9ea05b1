// The frame around every page: routes, the inbox's count, the theme and who is signed in.

import { jobPage } from "./job/page.js";
import { getIfRouted } from "./lib/api.js";
import { h, icon, refill } from "./lib/dom.js";
import * as format from "./lib/format.js";
import { can, loadMe, me } from "./lib/me.js";
import { visitPlace } from "./lib/memory.js";
import { poll } from "./lib/poll.js";
import { joinOtherTabs, signOut, token } from "./lib/token.js";
import { comparePage } from "./pages/compare.js";
import { identitiesPage } from "./pages/identities.js";
import { inboxPage } from "./pages/inbox.js";
import { jobsPage } from "./pages/jobs.js";
import { memoryPage } from "./pages/memory.js";
import { overviewPage } from "./pages/overview.js";
import { schedulePage, schedulesPage } from "./pages/schedules.js";
import { startPage } from "./pages/start.js";
import { empty, errorLine } from "./parts/widgets.js";

const COUNT_MILLIS = 5000;
const THEME_KEY = "longturn.theme";

// A page is `({id, query, place, signal}) => Node`. Its signal aborts when the user leaves it.
const ROUTES = [
  { pattern: /^\/?$/, section: "overview", title: "Overview", page: overviewPage },
  { pattern: /^\/jobs\/?$/, section: "jobs", title: "Jobs", page: jobsPage },
  { pattern: /^\/jobs\/([\w-]{1,128})\/?$/, section: "jobs", page: jobPage },
  { pattern: /^\/compare\/?$/, section: "jobs", title: "Compare", page: comparePage },
  { pattern: /^\/inbox\/?$/, section: "inbox", title: "Inbox", page: inboxPage },
  {
    pattern: /^\/identities\/?$/,
    section: "identities",
    title: "Identities",
    page: identitiesPage,
  },
  { pattern: /^\/schedules\/?$/, section: "schedules", title: "Schedules", page: schedulesPage },
  { pattern: /^\/schedules\/([\w-]{1,64})\/?$/, section: "schedules", page: schedulePage },
  { pattern: /^\/memory\/?$/, section: "memory", title: "Memory", page: memoryPage },
  { pattern: /^\/new\/?$/, title: "New job", page: startPage },
  { pattern: /^/, title: "Not found", page: notFound },
];

const main = document.querySelector("main");
const count = document.getElementById("waiting");
let visit = null;
let title = "";

function notFound() {
  return empty("There is no such page", h("a", { href: "#/jobs" }, "See all jobs"));
}

function navigate() {
  const [path, query] = location.hash.slice(1).split("?");
  const route = ROUTES.find(({ pattern }) => pattern.test(path));
  const [, id] = route.pattern.exec(path);
  visit?.abort();
  visit = new AbortController();
  const { signal } = visit;
  const place = visitPlace(main, signal);
  title = route.title ?? id;
  showTitle();
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === route.section ? "page" : null;
  }
  for (const dialog of document.querySelectorAll("dialog.confirm")) dialog.close();
  main.replaceChildren(route.page({ id, query: new URLSearchParams(query), place, signal }));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function showTitle() {
  document.title = `${count.hidden ? "" : `(${count.textContent}) `}${title} · longturn`;
}

/** The first page is drawn once it is known what the reader may do. */
async function refreshBar() {
  await loadMe();
  const badge = document.getElementById("me");
  const reads = me.scopes?.length === 1 && h("span.tag", "read-only");
  refill(badge, me.name && [icon("person"), h("span.name", me.name), reads]);
  badge.title = me.name ? `Signed in as ${me.name}, with the scopes ${me.scopes.join(", ")}` : "";
  document.getElementById("sign-out").hidden = !token();
  document.getElementById("new-job").hidden = !can("submit");
  if (!visit) navigate();
  const counts = await getIfRouted("inbox/counts");
  const waiting = counts ? counts.approvals + counts.questions + counts.uncertain : 0;
  count.textContent = format.number(waiting);
  count.hidden = !waiting;
  showTitle();
}

function reportAtStart(problem) {
  if (visit || !problem) return; // A page reports its own.
  const error = errorLine();
  error.report(problem);
  refill(main, h("div.page", error.node));
  document.getElementById("sign-out").hidden = !token();
}

function setUpTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const usual = () => (system.matches ? "dark" : "light");
  const button = document.getElementById("theme");
  dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
  button.append(icon("theme"));
  button.addEventListener("click", () => {
    const chosen = (dataset.theme || usual()) === "dark" ? "light" : "dark";
    // Choosing what the system uses goes back to following the system.
    dataset.theme = chosen === usual() ? "" : chosen;
    localStorage.setItem(THEME_KEY, dataset.theme);
  });
}

setUpTheme();
document.getElementById("sign-out").addEventListener("click", signOut);
addEventListener("hashchange", () => visit && navigate());
await joinOtherTabs();
// The count goes on in a hidden tab, whose title shows it.
const refresh = poll(refreshBar, { millis: COUNT_MILLIS, whenHidden: true, report: reportAtStart });
addEventListener("decided", refresh);
