// Chooses the view that the address names, and draws the menu and the tabs around it.

import { definition, isRefusal, read } from "./api.js";
import { batches } from "./batches.js";
import { differences } from "./differences.js";
import { h } from "./dom.js";
import { graph } from "./graph.js";
import { history } from "./history.js";
import { home } from "./home.js";
import { overview } from "./overview.js";
import { attempt, empty } from "./parts.js";
import { replication } from "./replication.js";
import { atSameTime, current, following, link, serverWide } from "./route.js";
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
    h("a", { href: link(""), "aria-current": here === "" && "page" }, "Dimensions"),
    h("a", { ...following(() => atSameTime({ name: serverWide }, "sql")), "aria-current": here === "sql" && "page" }, "SQL"),
    h("a", { href: link(serverWide, "graph"), "aria-current": here === "graph" && "page" }, "Graph"),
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

/** Whatever changes a dimension's rows is a batch in its log. @param {Definition} dimension @param {AbortSignal} signal */
async function versionOf(dimension, signal) {
  const latest = await read(dimension.name, "batches", { page_size: 1 }, signal).catch((error) => {
    if (!isRefusal(error)) throw error;
    return error.reason;
  });
  return JSON.stringify([dimension, latest]);
}

/** @param {Definition[]} all @param {Page} page @returns {Promise<Child>} */
export async function content(all, page) {
  const { dimension: name, view } = current();
  const missing = async () => empty("There is no such view");
  if (name === "" || name === serverWide) return (serverViews.get(view) ?? missing)(all, page);
  // If it is not in the list, the server's refusal says why.
  const dimension = all.find((each) => each.name === name) ?? (await definition(name, page.signal));
  const visit = { ...page, dimension, version: await versionOf(dimension, page.signal) };
  return [header(dimension), await attempt(() => (views.get(view)?.draw ?? missing)(visit))];
}
