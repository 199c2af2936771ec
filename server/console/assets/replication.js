// How a dimension stands in the sources that feed it, in its refresh, in each destination and in the backup.

import { isRefusal, status, sync } from "./api.js";
import { backupCard } from "./backup.js";
import { choice } from "./controls.js";
import { refreshCard } from "./derived.js";
import { h } from "./dom.js";
import { lagChart } from "./lagchart.js";
import { advice, badge, card, code, empty, problem, since, stat, stateBadge, when } from "./parts.js";
import { sourceCard } from "./sources.js";
import { statusOf } from "./states.js";
import { table } from "./table.js";
import { ago, clock, duration, now } from "./time.js";
import { token } from "./token.js";
import { counted, number } from "./values.js";

/** @type {import("./table.js").Heading<Refresh>[]} */
const refreshHeadings = [
  { title: "Refresh started", cell: (r) => when(r.started_at) },
  { title: "Action", cell: (r) => (r.error ? badge("failed", "bad") : badge(r.action)) },
  { title: "Lag reached", numeric: true, cell: (r) => duration(r.lag_seconds) },
  { title: "Took", numeric: true, cell: (r) => duration(r.duration_seconds) },
  { title: "Keys", numeric: true, cell: (r) => number(r.keys) },
  { title: "Rows written", numeric: true, cell: (r) => number(r.written) },
  { title: "Note", cell: (r) => h("span", { class: "prose" }, r.error || r.reason) },
];

/**
 * What "Sync now" has answered, by dimension and destination. The basis is the first status that was read after the answer, which
 * goes as soon as the status is another.
 * @type {Map<string, {isRunning?: boolean, answer?: () => Child, answeredAt?: number, basis?: string}>}
 */
const syncs = new Map();

/** @param {Visit} visit @param {Replication} s @param {number} readAt when the status was asked for */
function syncButton({ redraw }, s, readAt) {
  const key = `${s.dimension} ${s.destination}`;
  const last = syncs.get(key);
  if (last?.answeredAt && last.answeredAt <= readAt) {
    const standing = JSON.stringify([s.state, s.pending_keys, s.total_syncs, s.total_failures, token()]);
    last.basis ??= standing;
    if (last.basis !== standing) syncs.delete(key);
  }
  const onclick = async () => {
    if (syncs.get(key)?.isRunning) return;
    syncs.set(key, { isRunning: true, answer: () => "Syncing…" });
    redraw();
    const answer = await sync(s.dimension, s.destination).then(
      ({ results: [{ keys = 0 } = {}] }) => {
        const said = `${keys ? `Synced ${counted(keys, "key")}` : "Nothing to sync"} at ${clock(now())}`;
        return () => said;
      },
      // That the server is down is for the banner to say, which knows when it is back.
      (error) => () => isRefusal(error) && problem(error),
    );
    syncs.set(key, { answer, answeredAt: now() });
    redraw();
  };
  const { isRunning, answer } = syncs.get(key) ?? {};
  const attributes = { id: `sync-${s.destination}`, class: "primary", type: "button", onclick, "aria-disabled": isRunning && "true" };
  return h("span", { class: "row wide" }, h("span", { class: "faint", role: "status" }, answer?.()), h("button", attributes, "Sync now"));
}

/** @param {Replication} status */
function lastError({ error, retry_at, refreshes }) {
  if (error) return problem(error, retry_at && ` (next try ${ago(retry_at)})`);
  const failed = refreshes.find((refresh) => refresh.error);
  return failed && h("p", { class: "past-problem" }, "Last error, ", since(failed.started_at), ": ", failed.error);
}

/** @param {Visit} visit @param {Replication} s @param {Child} button */
function destination(visit, s, button) {
  const target = s.target_lag_seconds;
  const figures = h(
    "dl",
    { class: "stats" },
    stat("Lag", duration(s.lag_seconds), target === undefined ? "synced on request" : `target ${duration(target)}`),
    stat("Pending keys", number(s.pending_keys), s.running_seconds > 0 && `syncing for ${duration(s.running_seconds)}`),
    stat("Last in step", since(s.synced_at)),
    stat("Longest lag", duration(s.max_lag_seconds), "in the last day"),
    target !== undefined && stat("Within target", `${Math.floor(s.within_target * 1000) / 10}%`, "of the last day"),
  );
  const period = h(
    "div",
    { class: "caption" },
    h("h3", {}, "Lag over time"),
    choice("period", [
      ["", "Recent"],
      ["day", "Last day"],
    ]),
  );
  return card(
    h("span", { class: "row" }, s.destination, stateBadge(s.state)),
    button,
    lastError(s),
    advice(s.advice),
    figures,
    period,
    lagChart(s, visit.query.get("period") === "day"),
    s.refreshes.length > 0 && table(refreshHeadings, { rows: s.refreshes.slice(0, 10) }, (r) => ({ key: r.started_at })),
  );
}

const noDestination = () =>
  empty(
    "This server has no destination",
    "Start it with ",
    code("--parquet DIR"),
    " or ",
    code("--iceberg DIR"),
    ", or name a Snowflake account in its config file.",
  );

/** @param {Visit} visit */
export async function replication(visit) {
  const readAt = now();
  const [{ statuses, sources, scheduled, derived }, { backup }] = await Promise.all([
    status(visit.signal, visit.dimension.name, 50),
    statusOf([], visit.signal),
  ]);
  return [
    sources.map(sourceCard),
    derived.map(refreshCard),
    statuses.map((s) => destination(visit, s, syncButton(visit, s, readAt))),
    statuses.length === 0 && h("div", { class: "card" }, noDestination()),
    scheduled.map(({ waiting, next_due }) =>
      card("Scheduled changes", null, h("dl", { class: "stats" }, stat("Waiting", number(waiting)), stat("Next due", since(next_due)))),
    ),
    backupCard(backup),
  ];
}
