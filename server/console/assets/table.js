// Tables, and their pages. The address says how many pages are shown, so a redraw, Back and a shared link all keep them.

import { h } from "./dom.js";
import { amended, current, go } from "./route.js";

/** @template Row @typedef {{title: Child, cell: (row: Row) => Child, numeric?: boolean, filter?: Child, sorted?: string | false}} Heading */
/** @template Row @typedef {{rows: Row[], hasMore?: boolean}} Rows */

const mostPages = 100;

export const pagesShown = () => Math.min(mostPages, Math.max(1, Math.floor(Number(current().query.get("pages"))) || 1));

function moreButton() {
  if (pagesShown() === mostPages) return h("span", { class: "faint" }, "There is more than a page can show.");
  return h("button", { id: "more", type: "button", onclick: () => go(amended({ pages: pagesShown() + 1 }), true) }, "Show more");
}

/**
 * @template Row @param {Heading<Row>[]} headings @param {Rows<Row>} rows
 * @param {(row: Row) => {key?: string, class?: string | false}} [about] A row with a key keeps its element when others come and go.
 */
export function table(headings, { rows, hasMore }, about) {
  const titles = headings.map(({ title, numeric, sorted }) =>
    h("th", { scope: "col", class: numeric && "numeric", "aria-sort": sorted }, title),
  );
  const filters = headings.some(({ filter }) => filter) && headings.map(({ filter }) => h("td", {}, filter));
  const lines = rows.map((row) => {
    const cells = headings.map(({ title, cell, numeric }) =>
      h("td", { class: numeric && "numeric", "data-title": typeof title === "string" && title }, cell(row)),
    );
    const { key, class: kind } = about?.(row) ?? {};
    return h("tr", { "data-key": key, class: kind }, cells);
  });
  const head = h("thead", {}, h("tr", {}, titles), filters && h("tr", { class: "filters" }, filters));
  return [h("div", { class: "scroll" }, h("table", {}, head, h("tbody", {}, lines))), hasMore && h("footer", {}, moreButton())];
}

/**
 * Fetches the pages that are shown.
 * @template {Paged} Answer @template Row
 * @param {(token: string) => Promise<Answer>} fetchPage @param {(answer: Answer) => Row[]} rowsOf @returns {Promise<Rows<Row>>}
 */
export async function paged(fetchPage, rowsOf, pages = pagesShown()) {
  const rows = [];
  let token = "";
  do {
    const answer = await fetchPage(token);
    rows.push(...rowsOf(answer));
    token = answer.next_page_token;
  } while (token && (--pages > 0 || rows.length === 0));
  return { rows, hasMore: token !== "" };
}

/** Returns the pages that are shown of rows that are all at hand. @template Row @param {Row[]} all @returns {Rows<Row>} */
export function sliced(all, first = 100) {
  const count = first + 100 * (pagesShown() - 1);
  return { rows: all.slice(0, count), hasMore: all.length > count };
}
