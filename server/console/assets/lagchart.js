// Draws the lag against its target.

import { h, svg } from "./dom.js";
import { duration, exact, millis, now as serverTime, ticks } from "./time.js";

const hour = 3_600_000;

/** The lag grows a second each second, and a refresh takes it back. @param {Replication} status @param {number} now @returns {[number, number][]} */
function sawtooth({ refreshes, lag_seconds }, now) {
  const ends = refreshes.filter((r) => !r.error).map((r) => ({ at: millis(r.started_at) + r.duration_seconds * 1000, lag: r.lag_seconds }));
  let before = Number.NEGATIVE_INFINITY;
  return [...ends.reverse(), { at: now, lag: lag_seconds }].flatMap(({ at, lag }) => {
    // Changes that arrive during a refresh are already old when it ends.
    const start = Math.max(before, at - lag * 1000);
    before = at;
    return /** @type {[number, number][]} */ ([
      [start, 0],
      [start, lag - (at - start) / 1000],
      [at, lag],
      [at, 0],
    ]);
  });
}

/** @param {Replication} status @param {boolean} byHour */
export function lagChart(status, byHour) {
  const target = status.target_lag_seconds;
  const now = Math.max(serverTime(), ...status.refreshes.map((r) => millis(r.started_at) + r.duration_seconds * 1000));
  const teeth = sawtooth(status, now);
  const to = byHour ? Math.ceil(now / hour) * hour : now;
  const from = byHour ? to - 25 * hour : Math.min(now - 60_000, ...teeth.map(([at]) => at));
  const top = 1.25 * Math.max(target ?? 1, ...(byHour ? status.hours.map((each) => each.max_lag_seconds) : teeth.map(([, lag]) => lag)));
  const x = (/** @type {number} */ at) => (100 * (at - from)) / (to - from);
  const y = (/** @type {number} */ lag) => 100 - (100 * lag) / top;

  /** @param {Replication["hours"][number]} each */
  const bars = ({ start, mean_lag_seconds: mean, max_lag_seconds: most, within_target }) => {
    const bar = (/** @type {number} */ lag) =>
      svg("rect", { x: x(millis(start)) + 0.4, width: 3.2, y: y(lag) - 0.5, height: 100.5 - y(lag) });
    const title = svg("title", {}, `Hour from ${exact(start)}: mean ${duration(mean)}, longest ${duration(most)}`);
    return svg("g", { class: within_target < 1 ? "bars missed" : "bars" }, title, bar(most), bar(mean));
  };
  const failures = status.refreshes.filter((r) => r.error && millis(r.started_at) >= from);
  const plot = svg(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Lag over time, now ${duration(status.lag_seconds)}`,
    },
    byHour
      ? status.hours.map(bars)
      : svg("polyline", { class: "lag", points: [[from, 0], ...teeth].map(([at = 0, lag = 0]) => `${x(at)},${y(lag)}`).join(" ") }),
  );
  return h(
    "div",
    { class: "plot" },
    [0, top / 2.5, top / 1.25].map((lag) => h("span", { class: "level", style: { top: `${y(lag)}%` } }, h("span", {}, duration(lag)))),
    plot,
    target !== undefined && h("span", { class: "level target", style: { top: `${y(target)}%` } }, h("b", {}, `target ${duration(target)}`)),
    failures.map((r) =>
      h("span", { class: "mark delete", style: { left: `${x(millis(r.started_at))}%` }, title: `Failed at ${exact(r.started_at)}` }),
    ),
    ticks(from, to, Math.min(8, innerWidth / 130)).map(({ at, label }) =>
      h("span", { class: "tick", style: { left: `${x(at)}%` } }, label),
    ),
  );
}
