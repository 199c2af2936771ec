// The rows that were added, changed and removed between two times.

import { get } from "./api.js";
import { contrast } from "./contrast.js";
import { extent, filterBadge, knownControl, pastControl, toolbar } from "./controls.js";
import { h } from "./dom.js";
import { inheritedNotices, overwrittenNotice } from "./overwritten.js";
import { attempt, card, empty } from "./parts.js";
import { amended, atSameTime, following } from "./route.js";
import { paged, table } from "./table.js";
import { fromMillis } from "./time.js";
import { counted, keyColumns, number, show, spell } from "./values.js";

/** @type {Record<string, string>} */
const tones = { changed: "accent", added: "good", removed: "bad" };

/** @param {Difference} difference @returns {string} */
const kindOf = ({ before, after }) => (before && after ? "changed" : after ? "added" : "removed");

/** @param {Column[]} columns @param {Difference} difference */
function detail(columns, { before, after, changed_columns }) {
  if (before && after) {
    const changed = columns.filter(({ name }) => changed_columns.includes(name));
    const lines = changed.map((column) => contrast(column, before.values[column.name], after.values[column.name]));
    return h("div", { class: "pairs stacked" }, lines);
  }
  const values = (after ?? before)?.values ?? {};
  const set = columns.filter(({ name }) => values[name] !== null);
  const pairs = set.map((column) => h("span", {}, h("bdi", { class: "faint" }, column.name), show(column, values[column.name])));
  return h("div", { class: "pairs" }, pairs);
}

/**
 * Draws differences of values as they were received. The badges filter the pages that have been read.
 * @template {Difference} Line
 * @param {Visit} visit @param {string} title @param {import("./table.js").Rows<Line>} found @param {import("./table.js").Heading<Line>[]} more
 */
export function differenceCard({ dimension, query }, title, { rows, hasMore }, more = []) {
  const rest = dimension.columns.filter(({ name }) => !dimension.key.includes(name));
  const toHistory = (/** @type {Line} */ line) => following(() => atSameTime(dimension, "history", { key: line.key.map(spell) }));
  /** @type {import("./table.js").Heading<Line>[]} */
  const headings = [
    { title: "", cell: (line) => filterBadge("only", kindOf(line), kindOf(line), tones[kindOf(line)]) },
    ...keyColumns(dimension).map((column, i) => ({
      title: column.name,
      cell: (/** @type {Line} */ line) => h("a", { class: "strong", ...toHistory(line) }, show(column, line.key[i])),
    })),
    ...more,
    { title: "Values", cell: (line) => detail(rest, line) },
  ];
  const kinds = Map.groupBy(rows, kindOf);
  const tally = Object.entries(tones).map(([kind, tone]) =>
    filterBadge("only", kind, `${number(kinds.get(kind)?.length ?? 0)} ${kind}`, tone),
  );
  const keys = new Set(rows.map(({ key }) => JSON.stringify(key))).size;
  const chosen = rows.filter((line) => kindOf(line) === (query.get("only") ?? kindOf(line)));
  const drawn = card(
    title,
    h("span", { class: "row wide" }, tally, keys < rows.length && h("span", {}, `in ${counted(keys, "key")}`), hasMore && "so far"),
    table(headings, { rows: chosen, hasMore }),
  );
  drawn.classList.add("differences");
  return drawn;
}

/** @param {Visit} visit */
async function found(visit) {
  const { dimension, query } = visit;
  const asked = { from: query.get("from"), to: query.get("to"), known_at: query.get("known_at"), as_received: true, page_size: 500 };
  const all = await paged(
    (page_token) => get(visit, "diff", { ...asked, page_token }),
    ({ changed, added, removed }) => [...changed, ...added, ...removed],
  );
  return [
    overwrittenNotice(dimension, "This compares the values that had been received for the two times."),
    inheritedNotices(dimension, visit.all),
    all.rows.length > 0
      ? differenceCard(visit, "Rows that differ", all)
      : h("div", { class: "card" }, empty("The rows are the same at both times")),
  ];
}

/** @param {Visit} visit */
export async function differences(visit) {
  if (visit.dimension.history === false) return h("div", { class: "card" }, empty("This dimension keeps only its current rows"));
  const [range, known] = await Promise.all([extent(visit), knownControl(visit)]);
  if (!visit.query.has("from") && range) {
    // The last tenth of the history up to To. It goes into the address, so that a link goes on meaning the same.
    const to = Math.min(range.to, Date.parse(visit.query.get("to") ?? "") || range.to);
    const from = fromMillis(to - Math.ceil(Math.max(0, to - range.from) / 10 / range.step) * range.step);
    visit.signal.throwIfAborted();
    visit.query.set("from", from);
    window.history.replaceState(null, "", amended({ from }));
  }
  return [
    toolbar(pastControl(visit, "from", "From", range, "a time"), pastControl(visit, "to", "To", range), known),
    visit.query.has("from") ? await attempt(() => found(visit)) : h("div", { class: "card" }, empty("There is no history to compare yet")),
  ];
}
