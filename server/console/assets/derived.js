// A derived dimension's query, and how its refresh stands.

import { h } from "./dom.js";
import { badge, card, facts, notice, problem, since, stat, stateBadge, when } from "./parts.js";
import { atSameTime } from "./route.js";
import { table } from "./table.js";
import { clock, duration, millis } from "./time.js";
import { number } from "./values.js";

/** @type {import("./table.js").Heading<DerivedRefresh>[]} */
const refreshHeadings = [
  { title: "Refresh started", cell: (r) => when(r.started_at) },
  { title: "Action", cell: (r) => (r.error ? badge("failed", "bad") : badge(r.action)) },
  { title: "Took", numeric: true, cell: (r) => duration(r.duration_seconds) },
  { title: "Keys", numeric: true, cell: (r) => number(r.keys) },
  { title: "Versions", numeric: true, cell: (r) => number(r.versions) },
  { title: "Note", cell: (r) => h("span", { class: "prose" }, r.error || r.reason) },
];

/** @param {Derived} s */
const target = (s) => (s.target_lag_seconds === undefined ? "refreshed on request" : `target ${duration(s.target_lag_seconds)}`);

const refreshLink = (/** @type {Derived} */ { dimension, state }) =>
  h("a", { href: atSameTime({ name: dimension }, "replication") }, stateBadge(state, `refresh ${state}`));

/** A result that is about to be refreshed gets no notice, which would come and go under the pointer. @param {Derived} status */
export function behindNotice(status) {
  const { dimension, state, lag_seconds, reflected_at } = status;
  const isBehind = lag_seconds > (state === "failing" || state === "suspended" ? 0 : 10);
  return (
    isBehind && reflected_at && notice(`${dimension} is from ${clock(millis(reflected_at))}, and is out of date. `, refreshLink(status))
  );
}

/** @param {Definition} dimension @param {Derived} status @param {Child} title */
export function queryCard({ query, sources = [] }, status, title = "Query") {
  const { error, method, lag_seconds } = status;
  const links = sources.map((source) => h("a", { href: atSameTime({ name: source }) }, source));
  return card(
    title,
    refreshLink(status),
    error && problem(error),
    h("pre", { class: "query code" }, query),
    facts([
      ["Sources", links.length > 0 && h("span", { class: "row" }, links)],
      ["Lag", `${duration(lag_seconds)}, ${target(status)}`],
      ["Refresh", method],
    ]),
  );
}

/** @param {Derived} s */
export function refreshCard(s) {
  const figures = h(
    "dl",
    { class: "stats" },
    stat("Lag", duration(s.lag_seconds), target(s)),
    stat("Reflects", since(s.reflected_at), s.running_seconds > 0 && `refreshing for ${duration(s.running_seconds)}`),
    stat("Versions", number(s.versions)),
    s.waits_for && stat("Waiting for", h("a", { href: atSameTime({ name: s.waits_for }, "replication") }, s.waits_for)),
  );
  return card(
    h("span", { class: "row" }, "Refresh", stateBadge(s.state)),
    null,
    s.error && problem(s.error),
    figures,
    s.refreshes.length > 0 && table(refreshHeadings, { rows: s.refreshes.slice(0, 10) }, (r) => ({ key: r.started_at })),
  );
}
