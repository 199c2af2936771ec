// Derived dimensions as a graph: each stands to the right of all that its query reads.

import { queryCard } from "./derived.js";
import { h, svg } from "./dom.js";
import { code, empty, pageTitle, stateBadge } from "./parts.js";
import { atSameTime } from "./route.js";
import { statusOf } from "./states.js";
import { duration } from "./time.js";
import { counted } from "./values.js";

/** In pixels. */
const [nodeWidth, nodeHeight, columnWidth, rowHeight] = [200, 60, 270, 78];

/** @typedef {{name: string, isPassing: boolean, inputs: Slot[], column: number, row: number}} Slot */

/**
 * Gives each dimension a slot. An edge that skips columns passes through a slot of its own in each, so that it never runs behind a node.
 * @param {Definition[]} derived
 */
function layOut(derived) {
  const sourcesOf = new Map(derived.map(({ name, sources = [] }) => [name, sources]));
  /** @type {Map<string, Slot[]>} A dimension's own slot, and those that its edges pass, by distance. */
  const slots = new Map();
  /** @param {string} name @param {number} [column] @returns {Slot} */
  const slotOf = (name, column) => {
    if (!slots.has(name)) {
      const sources = sourcesOf.get(name) ?? [];
      const own = Math.max(0, ...sources.map((source) => slotOf(source).column + 1));
      slots.set(name, [{ name, isPassing: false, inputs: sources.map((source) => slotOf(source, own - 1)), column: own, row: 0 }]);
    }
    const line = /** @type {[Slot, ...Slot[]]} */ (slots.get(name));
    const distance = (column ?? line[0].column) - line[0].column;
    line[distance] ??= {
      name,
      isPassing: true,
      inputs: [slotOf(name, line[0].column + distance - 1)],
      column: line[0].column + distance,
      row: 0,
    };
    return line[distance];
  };
  for (const { name } of derived) slotOf(name);

  const all = [...slots.values()].flat();
  const level = (/** @type {Slot} */ { inputs }) => inputs.reduce((sum, { row }) => sum + row, 0) / (inputs.length || 1);
  for (const column of Object.values(Object.groupBy(all, (slot) => slot.column))) {
    let next = 0;
    for (const slot of column?.sort((a, b) => level(a) - level(b)) ?? []) {
      slot.row = Math.max(next, Math.floor(level(slot)));
      next = slot.row + 1;
    }
  }
  return all;
}

/** @param {Slot} to @param {Slot} from */
function edge(to, from) {
  const [x0, y0] = [from.column * columnWidth + nodeWidth, from.row * rowHeight + nodeHeight / 2];
  const [x1, y1] = [to.column * columnWidth, to.row * rowHeight + nodeHeight / 2];
  const end = to.isPassing ? `h${nodeWidth}` : "m-7,-4 l7,4 l-7,4";
  const d = `M${x0},${y0} C${(x0 + x1) / 2},${y0} ${(x0 + x1) / 2},${y1} ${x1 - 8},${y1} h8 ${end}`;
  return svg("path", { d }, !to.isPassing && svg("title", {}, `${to.name} reads ${from.name}`));
}

/** @param {Slot} slot @param {Derived | undefined} refresh @param {Definition[]} all */
function node({ name, column, row }, refresh, all) {
  const style = { left: `${column * columnWidth}px`, top: `${row * rowHeight}px`, width: `${nodeWidth}px`, height: `${nodeHeight}px` };
  const state = refresh ? [stateBadge(refresh.state), `lag ${duration(refresh.lag_seconds)}`] : "source";
  return h(
    "a",
    {
      class: "node",
      "data-key": name,
      href: atSameTime(all.find((each) => each.name === name) ?? { name }),
      style,
      title: [name, refresh?.error].filter(Boolean).join("\n"),
    },
    h("strong", {}, name),
    h("span", { class: "row faint" }, state),
  );
}

/** @param {Definition[]} all @param {Page} page */
export async function graph(all, { signal }) {
  const derived = all.filter(({ query }) => query);
  const title = pageTitle("Graph", counted(derived.length, "derived dimension"));
  if (derived.length === 0) {
    const none = empty("There are no derived dimensions that you may read", "A definition with a ", code("query"), " makes one.");
    return [title, h("div", { class: "card" }, none)];
  }
  const refreshes = new Map((await statusOf(derived, signal)).derived.map((each) => [each.dimension, each]));
  const slots = layOut(derived);
  const width = Math.max(...slots.map(({ column }) => column)) * columnWidth + nodeWidth;
  const height = Math.max(...slots.map(({ row }) => row)) * rowHeight + nodeHeight;
  const picture = h(
    "div",
    { class: "graph", style: { width: `${width}px`, height: `${height}px` } },
    svg(
      "svg",
      { width, height },
      slots.map((to) => to.inputs.map((from) => edge(to, from))),
    ),
    slots.map((slot) => !slot.isPassing && node(slot, refreshes.get(slot.name), all)),
  );
  const cards = derived.map((dimension) => {
    const refresh = refreshes.get(dimension.name);
    return refresh && queryCard(dimension, refresh, dimension.name);
  });
  return [title, h("div", { class: "card" }, h("div", { class: "scroll" }, picture)), cards];
}
