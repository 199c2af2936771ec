// The changes that one key has received.

import { get } from "./api.js";
import { batchLink, tagLink } from "./batches.js";
import { filterBadge } from "./controls.js";
import { h } from "./dom.js";
import { card, when } from "./parts.js";
import { sliced, table } from "./table.js";
import { millis, now, sortable } from "./time.js";
import { counted, show, spell } from "./values.js";

/** @typedef {Change & {late: boolean, scheduled: boolean}} Marked */

const mostChanges = 10_000;

/** A change is late if one that applies after it had already arrived. @param {Visit} visit @param {Change[]} changes in the order in which they apply @returns {Marked[]} */
function marked({ dimension, query }, changes) {
  const present = Math.min(now(), Date.parse(query.get("known_at") ?? "") || now());
  let firstArrival = "~";
  const found = changes.toReversed().map((change) => {
    const [at, arrival] = [millis(change.time), change.recorded_at ? sortable(change.recorded_at) : ""];
    const isAhead = at > present && at > millis(change.recorded_at ?? change.time) + 60_000;
    const scheduled = isAhead && dimension.order !== "sequence" && !change.reverted;
    // A correction overrules whatever its place in the order, and a mark sets no value.
    if (change.op === "correct" || change.op === "mark") return { ...change, scheduled, late: false };
    const late = arrival > firstArrival;
    // What comes before a scheduled change is due is not late.
    if (!change.reverted && !isAhead && arrival < firstArrival) firstArrival = arrival;
    return { ...change, scheduled, late };
  });
  return found.reverse();
}

/** @param {Visit} visit @param {Query} about */
export async function readChanges(visit, about) {
  /** @type {Change[]} */
  const changes = [];
  let page_token = "";
  do {
    const answer = await get(visit, "changes", { ...about, page_size: mostChanges, page_token });
    changes.push(...answer.changes);
    page_token = answer.next_page_token;
  } while (page_token && changes.length < mostChanges);
  return { changes: marked(visit, changes), isAll: !page_token };
}

/** @type {Record<string, string>} */
const tones = { late: "warn", reverted: "bad", scheduled: "accent" };

/** @param {Marked} c */
const labels = (c) =>
  [c.op, c.batch_kind !== "upsert" && c.batch_kind, c.late && "late", c.scheduled && "scheduled", c.reverted && "reverted"].flatMap(
    (label) => label || [],
  );

/** @param {Visit} visit @param {Marked[]} changes @param {boolean} isAll */
export function changeCard({ dimension, query }, changes, isAll) {
  /** @param {Marked} change */
  const valuesOf = ({ values }) =>
    dimension.columns
      .filter(({ name }) => Object.hasOwn(values, name))
      .map((column) => h("span", {}, h("bdi", { class: "faint" }, column.name), show(column, values[column.name])));
  /** @type {import("./table.js").Heading<Marked>[]} */
  const headings = [
    {
      title: "Time",
      cell: (c) => [
        when(c.time),
        c.until && h("div", { class: "faint" }, "until ", when(c.until)),
        c.effective_at !== c.time && h("div", { class: "faint" }, "takes effect ", when(c.effective_at)),
      ],
    },
    ...(changes.some((c) => c.sequence)
      ? [{ title: "Sequence", numeric: true, cell: (/** @type {Marked} */ c) => spell(c.sequence) }]
      : []),
    {
      title: "Change",
      cell: (c) =>
        h(
          "span",
          { class: "row" },
          labels(c).map((label) => filterBadge("only", label, label, tones[label])),
        ),
    },
    { title: "Values", cell: (c) => h("div", { class: "pairs" }, valuesOf(c)) },
    { title: "Recorded", cell: (c) => when(c.recorded_at) },
    { title: "Batch", cell: (c) => [batchLink(dimension, c.batch), h("div", {}, tagLink(dimension, c.tag))] },
  ];
  const only = query.get("only");
  const chosen = changes.filter((change) => !only || labels(change).includes(only));
  const total = isAll
    ? `${counted(changes.length, "change")}, latest first`
    : `the first ${counted(changes.length, "change")}; scd changes lists all`;
  return card(
    "Changes received",
    h(
      "span",
      { class: "row faint" },
      only && [filterBadge("only", only, `${chosen.length} ${only} ×`, "accent"), "of"],
      h("span", {}, total),
    ),
    table(headings, sliced(chosen.toReversed(), 10), (c) => ({ class: c.reverted && "struck" })),
  );
}
