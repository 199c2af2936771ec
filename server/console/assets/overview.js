// A dimension's state, size, definition and latest batches.

import { count, get } from "./api.js";
import { batchTable } from "./batches.js";
import { queryCard } from "./derived.js";
import { h } from "./dom.js";
import { badge, card, code, command, empty, facts, stat } from "./parts.js";
import { atSameTime } from "./route.js";
import { stateBadges, stateProblems, statesByDimension, statusOf } from "./states.js";
import { table } from "./table.js";
import { number, size } from "./values.js";

/** @type {Record<number, string>} */
const meanings = {
  0: "keeps the first value",
  1: "overwrites",
  2: "opens a version",
  3: "keeps the previous value",
  6: "opens a version, and shows the latest",
};

/** @param {Definition} dimension */
function definition(dimension) {
  /** @type {import("./table.js").Heading<Column>[]} */
  const headings = [
    {
      title: "Column",
      cell: ({ name, description }) => [
        h("bdi", { class: "value strong" }, name),
        description && h("div", { class: "faint prose" }, description),
      ],
    },
    {
      title: "Type",
      cell: ({ type, required, nulls }) =>
        h(
          "span",
          { class: "row" },
          code(type),
          required && badge("required"),
          nulls && nulls !== dimension.nulls && badge(`nulls: ${nulls}`),
        ),
    },
    {
      title: "History",
      cell: ({ name, scd = 2 }) =>
        dimension.key.includes(name)
          ? badge("key", "accent")
          : h("span", { class: "row" }, badge(`type ${scd}`), h("span", { class: "faint" }, meanings[scd])),
    },
  ];
  const { nulls, hard_deletes, type1, order, max_future, retain = "for ever" } = dimension;
  const { description, version_ids = "hash", new_columns = "refuse" } = dimension;
  const unknown = dimension.unknown && code(JSON.stringify(dimension.unknown));
  const { query, target_lag, history, max_versions = 0 } = dimension;
  const settings = query
    ? { description, target_lag, history: String(history), max_versions: number(max_versions), retain, unknown }
    : { description, nulls, hard_deletes, type1, order, max_future, retain, version_ids, unknown, new_columns };
  return h(
    "div",
    { class: "split" },
    card("Columns", null, table(headings, { rows: dimension.columns })),
    card("Settings", null, facts(Object.entries(settings))),
  );
}

/** @param {Visit} visit */
async function recentBatches(visit) {
  const { name, query } = visit.dimension;
  const { batches } = await get(visit, "batches", { page_size: 10 });
  if (batches.length > 0) return batchTable(visit.dimension, { rows: batches });
  if (query) return empty("The query has given no rows yet");
  return empty("Nothing has been written yet", "Load a file:", command("scd", "load", name, "FILE", "--time-column", "COLUMN"));
}

/** @param {Visit} visit */
export async function overview(visit) {
  const { name } = visit.dimension;
  const now = await statusOf([visit.dimension], visit.signal);
  const refresh = now.derived.find(({ dimension }) => dimension === name);
  const states = [
    ...(statesByDimension(now).get(name) ?? []),
    ...(now.backup ? [{ ...now.backup, dimension: name, label: "backup" }] : []),
  ];
  const standing = h("div", { class: "stack" }, stateBadges(states), stateProblems(states.filter(({ label }) => label !== "refresh")));
  const defined = [refresh && queryCard(visit.dimension, refresh), definition(visit.dimension)];
  if (refresh?.state === "unavailable") return [standing, defined];
  const [counts, recent] = await Promise.all([count(visit), recentBatches(visit)]);
  const day = (/** @type {string | null} */ time) => time?.slice(0, 10) ?? "–";
  return [
    standing,
    h(
      "dl",
      { class: "card stats" },
      stat("Current rows", size(counts, counts.rows)),
      stat("Keys", size(counts, counts.keys)),
      stat("Versions", size(counts, counts.versions)),
      stat("Batches", number(counts.batches)),
      stat("First version", day(counts.earliest), counts.estimated && "in a sample"),
      stat("Latest version", day(counts.latest), counts.estimated && "in a sample"),
    ),
    defined,
    card("Recent batches", h("a", { href: atSameTime(visit.dimension, "batches") }, "All batches"), recent),
  ];
}
