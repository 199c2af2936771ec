// The two ways in which a timeline places a time.

import { beginning, millis, sortable, ticks } from "./time.js";

/** @typedef {{x: (time: string | null) => number, ticks: {x: number, label: string}[], width?: string}} Scale x is from 0 to 1 */

/** @param {string[]} times in order @param {boolean} isOpen @returns {Scale} */
export function trueScale(times, isOpen) {
  const last = millis(times.at(-1) ?? "");
  // A derived row may have no beginning, and would then squeeze all that follows into the end.
  const second = times[0] === beginning && times[1] && millis(times[1]);
  const from = typeof second === "number" ? second - ((last - second) / 7 || 86_400_000) : millis(times[0] ?? "");
  // What is open gets room for its label, however long ago or lately it began.
  const to = isOpen ? last + ((last - from) / 7 || 86_400_000) : last;
  const place = (/** @type {number} */ at) => Math.min(1, Math.max(0, at - from) / (to - from || 1));
  const marked = ticks(from, to, innerWidth < 1200 ? 6 : 9).map(({ at, label }) => ({ x: place(at), label }));
  return { x: (time) => (time ? place(millis(time)) : 1), ticks: marked.filter(({ x, label }) => x + 0.012 * label.length < 1) };
}

/** Gives each span between two edges the same width. @param {string[]} edges in order @param {boolean} isOpen @returns {Scale} */
export function evenScale(edges, isOpen) {
  const [steps, sorted] = [edges.length - (isOpen ? 0 : 1), edges.map(sortable)];
  /** @param {string | null} time */
  const x = (time) => {
    if (!time) return 1;
    const key = sortable(time);
    const i = sorted.findLastIndex((edge) => edge <= key);
    const [from, to] = [millis(edges[Math.max(i, 0)] ?? time), edges[i + 1]];
    const part = sorted[i] === key || i < 0 ? 0 : to ? (millis(time) - from) / (millis(to) - from || 1) : 0.5;
    return Math.min(1, (Math.max(i, 0) + part) / steps);
  };
  const label = (/** @type {string} */ edge, before = "") =>
    before.startsWith(edge.slice(0, 10)) ? edge.slice(11, 19) : edge.slice(0, 10);
  return {
    x,
    ticks: edges.slice(0, steps).map((edge, i) => ({ x: x(edge), label: label(edge, edges[i - 1]) })),
    width: `${steps * 7 + 12}rem`,
  };
}
