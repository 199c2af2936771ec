// Shows how two values differ: JSON by its paths, and text with the words that differ marked and the rest shortened.

import { h } from "./dom.js";
import { show, text, withSigns } from "./values.js";

const [contextLength, longestPiece, mostPaths, mostEdits] = [24, 200, 20, 200];

/** @typedef {{same: string} | {before: string, after: string}} Piece */

/** @typedef {{start: number, end: number, diagonal: number, before?: Run}} Run Equal words, by their places in the first list. */

/**
 * Returns the pairs of places at which two lists agree, by Myers's algorithm. It returns none if they differ in too many.
 * @param {string[]} a @param {string[]} b
 */
function commonPlaces(a, b) {
  /** @type {Map<number, Run>} The furthest run on each diagonal, which is the place in a minus the place in b. */
  const furthest = new Map();
  for (let edits = 0; edits <= mostEdits; edits++) {
    for (let diagonal = -edits; diagonal <= edits; diagonal += 2) {
      const [deleting, inserting] = [furthest.get(diagonal - 1), furthest.get(diagonal + 1)];
      const before = inserting && (!deleting || deleting.end < inserting.end) ? inserting : deleting;
      const start = before ? before.end + Number(before === deleting) : 0;
      let end = start;
      while (end < a.length && a[end] === b[end - diagonal]) end++;
      const run = { start, end, diagonal, before };
      if (end >= a.length && end - diagonal >= b.length) return placesUpTo(run);
      furthest.set(diagonal, run);
    }
  }
  return [];
}

/** @param {Run} run @returns {number[][]} */
const placesUpTo = ({ start, end, diagonal, before }) =>
  (before ? placesUpTo(before) : []).concat(Array.from({ length: end - start }, (_, i) => [start + i, start + i - diagonal]));

/** @param {string} before @param {string} after @returns {Piece[]} */
function pieces(before, after) {
  // A word is bounded, so that a difference deep inside a long one is found too.
  const [a = [], b = []] = [before, after].map((each) => [...(each.match(/[\p{L}\p{N}\p{M}]{1,20}|./gsu) ?? [])]);
  let [head, tail] = [0, 0];
  while (head < a.length && a[head] === b[head]) head++;
  while (tail < Math.min(a.length, b.length) - head && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const [x, y] = [a.slice(head, a.length - tail), b.slice(head, b.length - tail)];
  /** @type {Piece[]} */
  const found = [];
  let [same, i, j] = [a.slice(0, head).join(""), 0, 0];
  for (const [nextI = 0, nextJ = 0] of [...commonPlaces(x, y), [x.length, y.length]]) {
    if (nextI > i || nextJ > j) {
      found.push({ same }, { before: x.slice(i, nextI).join(""), after: y.slice(j, nextJ).join("") });
      same = "";
    }
    [same, i, j] = [same + (x[nextI] ?? ""), nextI + 1, nextJ + 1];
  }
  return [...found, { same: same + a.slice(a.length - tail).join("") }];
}

/** Keeps so much of each end. @param {string} all @param {number} head @param {number} tail */
const shortened = (all, head, tail) =>
  all.length <= head + tail + 3 ? all : `${all.slice(0, head)}…${all.slice(all.length - tail)}`.toWellFormed();

/** @param {Piece[]} all @param {"before" | "after"} side */
const marked = (all, side) =>
  all.map((piece, i) => {
    if (!("same" in piece)) {
      // An accent looks the same whether it is part of its letter or follows it.
      const signed = piece.before.normalize() === piece.after.normalize() ? /(\p{M})/u : undefined;
      return piece[side] && h("mark", {}, withSigns(shortened(piece[side], longestPiece, longestPiece), signed));
    }
    const kept = shortened(piece.same, i > 0 ? contextLength : 0, i < all.length - 1 ? contextLength : 0);
    const [, lead = "", middle = "", trail = ""] = /^( (?=\S|$))?(.*?)((?<=\S) )?$/s.exec(kept) ?? [];
    return [withEdge(lead, i === 0), withSigns(middle), withEdge(trail, i === all.length - 1)];
  });

/** A single space needs a sign only at the edge of the value. @param {string} space @param {boolean} isEdge */
const withEdge = (space, isEdge) => (isEdge ? withSigns(space) : space);

/** @param {string} label @param {Child} before @param {Child} after */
const pair = (label, before, after) =>
  h("span", { class: "contrast" }, h("bdi", { class: "faint" }, withSigns(label)), h("del", {}, before), "→", h("ins", {}, after));

/** @param {string} label @param {Column} column @param {unknown} before @param {unknown} after is undefined where JSON lacks a path */
function scalars(label, column, before, after) {
  if (typeof before !== "string" || typeof after !== "string" || !before || !after || !/^(string|json|bytes)/.test(column.type)) {
    const side = (/** @type {unknown} */ value) => (value === undefined ? h("span", { class: "nothing" }, "absent") : show(column, value));
    return pair(label, side(before), side(after));
  }
  const all = pieces(text(column, before), text(column, after));
  return pair(label, h("bdi", { class: "value" }, marked(all, "before")), h("bdi", { class: "value" }, marked(all, "after")));
}

/** @param {unknown} value @returns {value is Record<string, unknown>} */
const isNested = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON(value);

/** Returns the innermost places at which JSON differs. @param {string} path @param {unknown} a @param {unknown} b @returns {[string, unknown, unknown][]} */
function paths(path, a, b) {
  if (!isNested(a) || !isNested(b) || Array.isArray(a) !== Array.isArray(b)) {
    return JSON.stringify(a) === JSON.stringify(b) ? [] : [[path, a, b]];
  }
  const [before, after] = [new Map(Object.entries(a)), new Map(Object.entries(b))];
  return [...new Set([...before.keys(), ...after.keys()])].flatMap((name) => {
    const step = Array.isArray(a) ? `[${name}]` : /^\w+$/.test(name) ? `.${name}` : `[${JSON.stringify(name)}]`;
    return paths(path + step, before.get(name), after.get(name));
  });
}

/** Returns a line for each difference. @param {Column} column @param {unknown} before @param {unknown} after */
export function contrast(column, before, after) {
  const found = paths(column.name, before, after);
  if (found.length === 0) return scalars(column.name, column, before, after);
  const lines = found.slice(0, mostPaths).map(([path, a, b]) => scalars(path, column, a, b));
  return [lines, found.length > mostPaths && h("span", { class: "faint" }, `and ${found.length - mostPaths} more in ${column.name}`)];
}
