// Draws a query's result as lines, where it has a time and a number.

import { choice } from "./controls.js";
import { h, svg } from "./dom.js";
import { card } from "./parts.js";
import { exact, millis, ticks } from "./time.js";
import { isNumeric, number, spell, text } from "./values.js";

const [mostLines, mostDots] = [6, 200];
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Returns round numbers that enclose a range. @param {number} low @param {number} high */
function levels(low, high) {
  const least = (high - low || 1) / 4;
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least))).find((size) => size >= least) ?? least;
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(1, Math.ceil(high / step) - first) + 1 }, (_, i) => (first + i) * step);
}

/** @param {unknown} value a date, a time or null */
const asTime = (value) => typeof value === "string" && (value.includes("T") ? value : `${value}T00:00:00Z`);

/** @typedef {{at: number, time: string, value: number, shown: string, row: unknown[]}} Point The value is NaN where a line breaks. */

/** Where a time repeats, the first column that tells the rows apart names the lines. @param {Column[]} others @param {Result} result @param {Point[]} points */
function intoLines(others, { columns }, points) {
  const isLine = (/** @type {Point[]} */ some) => new Set(some.map(({ time }) => time)).size === some.length;
  const groupings = others.map((column) => Map.groupBy(points, ({ row }) => text(column, row[columns.indexOf(column)])));
  return [new Map([["", points]]), ...groupings].find((lines) => [...lines.values()].every(isLine));
}

/** @param {Result} result @param {URLSearchParams} query */
export function lineChart(result, query) {
  const { columns, rows } = result;
  const time = columns.find(({ type }) => type === "timestamp" || type === "date");
  const own = columns.filter((column) => column !== time && !column.name.startsWith("scd_"));
  const numbers = own.filter(isNumeric).toReversed();
  const drawn = numbers.find(({ name }) => name === query.get("y")) ?? numbers[0];
  if (!time || !drawn) return null;
  const named = (/** @type {unknown[]} */ row, /** @type {string} */ name) => row[columns.findIndex((column) => column.name === name)];
  const points = rows.flatMap((row) => {
    const [whole, value] = [asTime(row[columns.indexOf(time)]), named(row, "scd_is_deleted") ? null : row[columns.indexOf(drawn)]];
    if (!whole) return [];
    return { at: millis(whole), time: whole, value: value === null ? Number.NaN : Number(spell(value)), shown: spell(value), row };
  });
  points.sort((a, b) => a.at - b.at);
  const values = points.map(({ value }) => value).filter(Number.isFinite);
  const [from = 0, to = 0] = [points[0]?.at, points.at(-1)?.at];
  if (values.length === 0 || from === to) return null;
  const chooser =
    numbers.length > 1 &&
    choice(
      "y",
      numbers.map(({ name }) => [name, name]),
    );
  const title = [h("bdi", {}, drawn.name), " over ", h("bdi", {}, time.name)];
  const lines = intoLines(
    own.filter((column) => column !== drawn),
    result,
    points,
  );
  if (!lines) return card(title, chooser, h("p", { class: "facts faint" }, "Several rows have the same time. Group by it to get a line."));

  const marked = levels(Math.min(0, ...values), Math.max(0, ...values));
  const [low = 0, high = 1] = [marked[0], marked.at(-1)];
  const x = (/** @type {number} */ at) => (100 * (at - from)) / (to - from);
  const y = (/** @type {number} */ value) => (100 * (high - value)) / (high - low);
  // A version's value holds until its end or the next, so those are steps.
  const isStepped = time.name === "scd_valid_from";
  /** @param {Point} point @param {number} i @param {Point[]} line */
  const segment = ({ at, value }, i, line) => {
    const last = line[i - 1];
    const hasValue = last && Number.isFinite(last.value);
    const validTo = hasValue && isStepped && asTime(named(last.row, "scd_valid_to"));
    const end = validTo ? Math.min(at, millis(validTo)) : at;
    const step = hasValue && isStepped ? `H${x(end)}` : "";
    return Number.isFinite(value) ? `${step}${hasValue && end === at ? "L" : "M"}${x(at)},${y(value)}h0` : step;
  };
  const chosen = [...lines].slice(0, mostLines);
  /** @param {[string, Point[]]} line @param {number} i */
  const dots = ([name, line], i) =>
    line.map(({ at, time, value, shown }) => {
      const style = { left: `${x(at)}%`, top: `${y(value)}%` };
      return (
        Number.isFinite(value) && h("span", { class: `mark series hue-${i}`, style, title: `${name}\n${exact(time)}: ${shown}`.trim() })
      );
    });
  const plot = h(
    "div",
    { class: "plot result" },
    marked.map((value) => h("span", { class: "level", style: { top: `${y(value)}%` } }, h("span", {}, short.format(value)))),
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${drawn.name} over ${time.name}` },
      chosen.map(([, line], i) => svg("path", { class: `series hue-${i}`, d: line.map(segment).join("") })),
    ),
    points.length <= mostDots && chosen.map(dots),
    ticks(from, to, Math.min(7, innerWidth / 160)).map(({ at, label }) =>
      h("span", { class: "tick", style: { left: `${x(at)}%` } }, label),
    ),
  );
  const legend = [
    lines.size > 1 &&
      chosen.map(([name], i) => h("span", { class: "row" }, h("span", { class: `mark series hue-${i}` }), h("bdi", {}, name))),
    lines.size > mostLines && h("span", {}, `${number(lines.size - mostLines)} more lines are not drawn`),
    result.truncated && h("span", {}, `Only the first ${number(rows.length)} rows are drawn`),
  ];
  return card(title, chooser, plot, h("footer", { class: "legend" }, legend));
}
