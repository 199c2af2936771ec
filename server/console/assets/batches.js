// A dimension's batches, and the rows that one batch or one tag has changed.

import { get } from "./api.js";
import { control, filterBadge, parameterBox, toolbar } from "./controls.js";
import { differenceCard } from "./differences.js";
import { h } from "./dom.js";
import { overwrittenNotice } from "./overwritten.js";
import { attempt, card, code, command, empty, facts, when } from "./parts.js";
import { amended, atSameTime, current, link } from "./route.js";
import { paged, table } from "./table.js";
import { number, withSigns } from "./values.js";

const filterNames = ["batch", "tag", "kind", "caller", "reverted"];
const kindsWithRows = ["upsert", "snapshot", "truncate", "revert"];

/** @param {Definition} dimension @param {string} batch */
export const batchLink = (dimension, batch) => batch && h("a", { href: atSameTime(dimension, "batches", { batch }) }, code(batch));

/** Adds a filter in the Batches view, and leads there from any other. @param {Definition} dimension @param {Query} filter */
const filtered = (dimension, filter) =>
  current().view === "batches" ? amended({ ...filter, batch: null, only: null }) : atSameTime(dimension, "batches", filter);

/** @param {Definition} dimension @param {string} tag */
export const tagLink = (dimension, tag) =>
  tag && h("a", { href: filtered(dimension, { tag }) }, h("bdi", { class: "value" }, withSigns(tag)));

/** @param {Definition} dimension @param {import("./table.js").Rows<Batch>} found */
export function batchTable(dimension, found) {
  /** @param {Query} filter @param {string} label */
  const badge = (filter, label, tone = "") => h("a", { class: `badge ${tone}`, href: filtered(dimension, filter) }, label);
  /** @type {import("./table.js").Heading<Batch>[]} */
  const headings = [
    { title: "Batch", cell: (b) => batchLink(dimension, b.batch) },
    { title: "Recorded", cell: (b) => when(b.recorded_at) },
    {
      title: "Kind",
      cell: (b) =>
        h("span", { class: "row" }, badge({ kind: b.kind }, b.kind), b.reverted_by && badge({ reverted: true }, "reverted", "bad")),
    },
    { title: "Changes", numeric: true, cell: (b) => number(b.changes) },
    { title: "Earliest change", cell: (b) => when(b.earliest) },
    { title: "Tag", cell: (b) => tagLink(dimension, b.tag) },
    {
      title: "Caller",
      cell: ({ caller }) => caller && h("a", { href: filtered(dimension, { caller }) }, h("bdi", { class: "value" }, caller)),
    },
    {
      title: "",
      cell: (b) => !dimension.query && h("a", { href: link(dimension.name, "rows", { known_at: b.recorded_at }) }, "Rows then"),
    },
  ];
  return table(headings, found, (b) => ({ key: b.batch }));
}

/** @param {Definition} dimension @param {"batch" | "tag"} by @param {string} chosen */
function reverting({ name }, by, chosen) {
  const words = ["scd", "revert", name, `--${by}`, chosen];
  const lines = facts([
    [by === "batch" ? "To revert it" : "To revert the whole tag", command(...words)],
    ["To try that first", command(...words, "--dry-run")],
  ]);
  return h("div", { class: "card" }, lines);
}

/** @param {Visit} visit @param {"batch" | "tag"} by @param {string} chosen */
async function affected(visit, by, chosen) {
  const page = (/** @type {string} */ page_token) => get(visit, "affected", { [by]: chosen, page_size: 200, page_token });
  const [found, { revertible }] = await Promise.all([paged(page, (answer) => answer.differences), page("")]);
  const title = `Rows that this ${by} changed`;
  const undoing = revertible && reverting(visit.dimension, by, chosen);
  if (found.rows.length === 0) {
    return [undoing, card(title, null, empty("It changed no row that is kept", "Its values may have been known already."))];
  }
  return [
    undoing,
    overwrittenNotice(visit.dimension, "This shows the values as received."),
    differenceCard(visit, title, found, [
      { title: "From", cell: (line) => when(line.from) },
      { title: "To", cell: (line) => when(line.to, "open") },
    ]),
  ];
}

/** @param {Visit} visit */
async function listed(visit) {
  const { dimension, query } = visit;
  const filters = Object.fromEntries(filterNames.map((name) => [name, query.get(name)]));
  const [batch, tag] = [query.get("batch"), query.get("tag")];
  // Only one list on a page can have more pages. Where there are rows, it is theirs.
  const showsRows = Boolean(batch || tag) && !query.has("list");
  const found = await paged(
    (page_token) => get(visit, "batches", { ...filters, page_size: showsRows ? 10 : 100, page_token }),
    (answer) => answer.batches,
    showsRows ? 1 : undefined,
  );
  const set = ["kind", "caller", "reverted"].map(
    (name) => filters[name] && filterBadge(name, filters[name], `${name}: ${filters[name]} ×`, "accent"),
  );
  const all = showsRows && found.hasMore && h("a", { href: amended({ list: true }) }, "All its batches");
  const back = query.has("list") && tag && h("a", { href: amended({ list: null }) }, "The rows that it changed");
  const aside = h("span", { class: "row wide" }, set, all, back);
  if (found.rows.length === 0)
    return card("Batches", aside, empty(Object.values(filters).some(Boolean) ? "The log has no such batch" : "The log is empty"));
  const hasRows = !batch || kindsWithRows.includes(found.rows[0]?.kind ?? "");
  const revertedBy = batch && found.rows[0]?.reverted_by;
  return [
    card(
      "Batches",
      aside,
      batchTable(dimension, { rows: found.rows, hasMore: found.hasMore && !showsRows }),
      !hasRows && h("footer", { class: "faint" }, "A batch of this kind has no rows to compare, and cannot be reverted."),
      revertedBy && facts([["Reverted by", batchLink(dimension, revertedBy)]]),
    ),
    showsRows && hasRows && (await attempt(() => affected(visit, batch ? "batch" : "tag", batch || tag || ""))),
  ];
}

/** @param {Visit} visit */
export const batches = async (visit) => [
  toolbar(
    control(
      "batch",
      "Batch",
      parameterBox("batch", { placeholder: "any" }, (typed) => typed.trim()),
    ),
    control("tag", "Tag", parameterBox("tag", { placeholder: "any" })),
  ),
  await attempt(() => listed(visit)),
];
