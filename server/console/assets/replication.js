// How a dimension stands in each destination, in the sources that feed it, and in its refresh.

import { get, sync } from "./api.js";
import { choice } from "./controls.js";
import { refreshCard } from "./derived.js";
import { fill, h } from "./dom.js";
import { lagChart } from "./lagchart.js";
import { badge, card, code, empty, problem, since, stat, stateBadge, table, when } from "./parts.js";
import { ago, duration } from "./time.js";
import { counted, number } from "./values.js";

const refreshEvery = 2000;

/** @type {import("./parts.js").Heading<Refresh>[]} */
const refreshHeadings = [
  { title: "Refresh started", cell: (r) => when(r.started_at) },
  { title: "Action", cell: (r) => (r.error ? badge("failed", "bad") : badge(r.action)) },
  { title: "Lag reached", numeric: true, cell: (r) => duration(r.lag_seconds) },
  { title: "Took", numeric: true, cell: (r) => duration(r.duration_seconds) },
  { title: "Keys", numeric: true, cell: (r) => number(r.keys) },
  { title: "Rows written", numeric: true, cell: (r) => number(r.written) },
  { title: "Note", cell: (r) => h("span", { class: "prose" }, r.error || r.reason) },
];

/** @param {Source} source */
function sourceLag({ lag, lag_seconds }) {
  if (lag !== undefined) return counted(lag, "message");
  return lag_seconds === undefined ? "–" : duration(lag_seconds);
}

/** @type {import("./parts.js").Heading<Source>[]} */
const sourceHeadings = [
  { title: "Source", cell: (t) => code(t.name) },
  { title: "Kind", cell: (t) => t.kind },
  { title: "State", cell: (t) => stateBadge(t.state) },
  { title: "Behind", numeric: true, cell: sourceLag },
  { title: "Last run", cell: (t) => (t.last_run ? since(t.last_run.started_at) : "–") },
  { title: "Applied", numeric: true, cell: (t) => number(t.applied) },
  { title: "Dead letters", numeric: true, cell: (t) => number(t.dead_letters) },
  { title: "Note", cell: (t) => h("span", { class: "prose" }, t.error || t.advice || t.last_dead_letter) },
];

/** The button outlasts the redraws, and so does its answer. @param {Replication} status @param {() => Promise<void>} redraw */
function syncButton({ dimension, destination }, redraw) {
  const outcome = h("span", { class: "faint", role: "status" });
  const button = h("button", { id: `sync-${destination}`, class: "primary", type: "button" }, "Sync now");
  button.addEventListener("click", async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    fill(outcome, "Syncing…");
    try {
      const keys = (await sync(dimension, destination)).results[0]?.keys;
      fill(outcome, keys ? `Synced ${counted(keys, "key")}` : "Already up to date");
    } catch (error) {
      fill(outcome, problem(error));
    }
    button.ariaDisabled = null;
    await redraw();
  });
  return h("span", { class: "row wide" }, outcome, button);
}

/** @param {Replication} status */
function lastError({ error, retry_at, refreshes }) {
  if (error) return problem(retry_at ? `${error} (next try ${ago(retry_at)})` : error);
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
    choice(visit, "period", [
      ["", "Recent"],
      ["day", "Last day"],
    ]),
  );
  return card(
    h("span", { class: "row" }, s.destination, stateBadge(s.state)),
    button,
    lastError(s),
    s.advice && h("p", { class: "past-problem" }, badge("advice", "warn"), " ", s.advice),
    figures,
    period,
    lagChart(s, visit.query.get("period") === "day"),
    s.refreshes.length > 0 && table(refreshHeadings, { rows: s.refreshes.slice(0, 10) }),
  );
}

/** @param {Visit} visit */
export async function replication(visit) {
  const [body, trouble] = [h("div", { class: "stack" }), h("div")];
  /** @type {Map<string, Child>} */
  const buttons = new Map();
  const draw = async () => {
    const { statuses, sources, scheduled, derived } = await get(visit, "status", { refreshes: 50 });
    const cards = statuses.map((status) => {
      if (!buttons.has(status.destination)) buttons.set(status.destination, syncButton(status, redraw));
      return () => destination(visit, status, buttons.get(status.destination));
    });
    const focused = document.activeElement?.id; // before the buttons move
    const none = empty(
      "This server has no destination",
      "Start it with ",
      code("--parquet DIR"),
      " or ",
      code("--iceberg DIR"),
      ", or name a Snowflake account in its config file.",
    );
    fill(
      body,
      derived.map(refreshCard),
      cards.length ? cards.map((make) => make()) : h("div", { class: "card" }, none),
      scheduled.map(({ waiting, next_due }) =>
        card("Scheduled changes", null, h("dl", { class: "stats" }, stat("Waiting", number(waiting)), stat("Next due", since(next_due)))),
      ),
      sources.length > 0 && card("Sources", null, table(sourceHeadings, { rows: sources })),
    );
    if (focused) body.querySelector(/** @type {"a"} */ (`#${CSS.escape(focused)}`))?.focus({ preventScroll: true });
  };
  const redraw = () =>
    draw().then(
      () => fill(trouble),
      (error) => fill(trouble, problem(error)),
    );
  const poll = async () => {
    // A redraw would undo a selection, as of an error that is being copied.
    if (!document.hidden && getSelection()?.isCollapsed !== false) await redraw();
    if (!visit.signal.aborted) setTimeout(poll, refreshEvery);
  };
  await draw();
  setTimeout(poll, refreshEvery);
  return [trouble, body];
}
