// The list of dimensions.

import { read, sample } from "./api.js";
import { backupCard } from "./backup.js";
import { h } from "./dom.js";
import { command, empty, pageTitle, since } from "./parts.js";
import { atSameTime } from "./route.js";
import { sourceCard } from "./sources.js";
import { stateBadges, statesByDimension, statusOf } from "./states.js";
import { table } from "./table.js";
import { counted, size } from "./values.js";

/** A browser makes six requests at once. The counts take turns in four, so that the states never wait behind them. */
const turns = Array.from({ length: 4 }, () => /** @type {Promise<unknown>} */ (Promise.resolve()));

/** @param {string} name @param {AbortSignal} signal */
function countInTurn(name, signal) {
  const answer = Promise.resolve(turns.shift()).then(() => read(name, "count", { sample }, signal));
  turns.push(answer.catch(() => {}));
  return answer;
}

const firstSteps = () =>
  empty(
    "There are no dimensions that you may read",
    "Load a file. Put in its name, the column that identifies a row, and the column that says when the row changed:",
    command(..."scd load stores examples/stores.csv --create --key store_id --time-column changed".split(" ")),
    "If the file has no such time, give --time 2025-01-01 in place of --time-column.",
  );

/** @param {Definition[]} all @param {Page} page */
export async function home(all, { cache, signal }) {
  const now = await statusOf(all, signal);
  const [states, freshness] = [statesByDimension(now), new Map(now.freshness.map((each) => [each.dimension, each]))];
  const rows = all.map((dimension) => {
    const { name } = dimension;
    const counts = cache.peek(`${name} size`, freshness.get(name)?.latest_batch ?? "", (signal) => countInTurn(name, signal));
    return { ...dimension, ...counts };
  });
  /** @param {"rows" | "versions"} what @returns {(line: typeof rows[number]) => Child} */
  const figure =
    (what) =>
    ({ value, error }) =>
      value ? size(value, value[what]) : h("span", { class: "faint", title: error?.message }, error ? "–" : "…");
  /** @type {import("./table.js").Heading<typeof rows[number]>[]} */
  const headings = [
    { title: "Name", cell: (line) => h("a", { class: "strong", href: atSameTime(line) }, line.name) },
    { title: "State", cell: ({ name }) => stateBadges(states.get(name) ?? []) },
    { title: "Key", cell: ({ key }) => key.join(", ") },
    { title: "Current rows", numeric: true, cell: figure("rows") },
    { title: "Versions", numeric: true, cell: figure("versions") },
    { title: "Last written", cell: ({ name }) => since(freshness.get(name)?.last_batch_at) },
  ];
  const list = h("div", { class: "card list" }, rows.length ? table(headings, { rows }, ({ name }) => ({ key: name })) : firstSteps());
  // A source that cannot start has yet to create its dimension.
  const starting = now.sources.filter((source) => !freshness.has(source.dimension));
  return [pageTitle("Dimensions", counted(all.length, "dimension")), backupCard(now.backup), starting.map(sourceCard), list];
}
