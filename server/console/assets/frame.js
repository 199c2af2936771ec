// Chooses the view that the address names, and draws the menu and the tabs around it.

import { definition, isRefusal, read, status } from "./api.js";
import { batches } from "./batches.js";
import { behindNotice } from "./derived.js";
import { differences } from "./differences.js";
import { h } from "./dom.js";
import { graph } from "./graph.js";
import { history } from "./history.js";
import { home } from "./home.js";
import { overview } from "./overview.js";
import { attempt, empty } from "./parts.js";
import { replication } from "./replication.js";
import { atSameTime, current, following, serverWide } from "./route.js";
import { rows } from "./rows.js";
import { sql } from "./sql.js";
import { signOut, token } from "./token.js";

/** @type {Map<string, {title: string, draw: (visit: Visit) => Promise<Child>}>} */
const views = new Map([
  ["", { title: "Overview", draw: overview }],
  ["rows", { title: "Rows", draw: rows }],
  ["history", { title: "History", draw: history }],
  ["diff", { title: "Differences", draw: differences }],
  ["batches", { title: "Batches", draw: batches }],
  ["replication", { title: "Replication", draw: replication }],
]);

/** @type {Map<string, (all: Definition[], page: Page) => Promise<Child>>} */
const serverViews = new Map(Object.entries({ "": home, sql, graph }));

/** @param {Definition[]} all */
export function menu(all) {
  const { dimension: chosen, view } = current();
  const here = [serverWide, ""].includes(chosen) && view;
  /** @param {Definition} each */
  const item = (each) =>
    h("a", { ...following(() => atSameTime(each)), title: each.name, "aria-current": each.name === chosen && "page" }, each.name);
  return [
    Object.entries({ "": "Dimensions", sql: "SQL", graph: "Graph" }).map(([to, title]) =>
      h("a", { ...following(() => atSameTime({ name: to && serverWide }, to)), "aria-current": here === to && "page" }, title),
    ),
    h(
      "ul",
      {},
      all.map((each) => h("li", { "data-key": each.name }, item(each))),
    ),
    h("footer", {}, h("span", {}, "Times are UTC"), token() && h("button", { type: "button", onclick: signOut }, "Sign out")),
  ];
}

/** @param {Definition} dimension */
export function header(dimension) {
  const tabs = [...views].map(([name, { title }]) =>
    h(
      "a",
      { id: `tab-${name}`, ...following(() => atSameTime(dimension, name)), "aria-current": name === current().view && "page" },
      title,
    ),
  );
  return h("header", {}, h("h1", {}, dimension.name), h("div", { class: "tabs" }, tabs));
}

/**
 * Whatever changes a dimension's rows is a batch. A large one is in the log from its start, and in the status from its end.
 * @param {Definition} dimension @param {AbortSignal} signal
 */
async function standingOf(dimension, signal) {
  const unlessRefused = (/** @type {unknown} */ error) => (isRefusal(error) ? null : Promise.reject(error));
  const [logged, now] = await Promise.all([
    read(dimension.name, "batches", { page_size: 1 }, signal).catch(unlessRefused),
    status(signal, dimension.name).catch(unlessRefused),
  ]);
  return { version: JSON.stringify([dimension, logged, now?.freshness[0]?.latest_batch]), refresh: now?.derived[0] };
}

/** @param {Definition[]} all @param {Page} page @returns {Promise<Child>} */
export async function content(all, page) {
  const { dimension: name, view } = current();
  const missing = async () => empty("There is no such view");
  if (name === "" || name === serverWide) return (serverViews.get(view) ?? missing)(all, page);
  // If it is not in the list, the server's refusal says why.
  const dimension = all.find((each) => each.name === name) ?? (await definition(name, page.signal));
  const { version, refresh } = await standingOf(dimension, page.signal);
  const drawn = await attempt(() => (views.get(view)?.draw ?? missing)({ ...page, all, dimension, version }));
  return [header(dimension), view !== "replication" && refresh && behindNotice(refresh), drawn];
}
