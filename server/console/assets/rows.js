// The rows as of a time, as known at another. A plain list comes from the store; a search, a filter or an order needs SQL.

import { count, get, isRefusal, runQuery } from "./api.js";
import { extent, keyControl, knownControl, parameterBox, pastControl, toolbar } from "./controls.js";
import { h } from "./dom.js";
import { downloadButton } from "./download.js";
import { filterHelp, filterName, rowColumns, rowStatements } from "./filters.js";
import { inheritedNotices, overwrittenBadge, overwrittenNotice, shownInstead } from "./overwritten.js";
import { card, empty, problem, when } from "./parts.js";
import { amending, atSameTime, following } from "./route.js";
import { paged, pagesShown, table } from "./table.js";
import { counted, isNumeric, keyOf, number, show } from "./values.js";

const pageSize = 100;
/** A count makes the server copy the dimension for SQL. Above so many keys, it waits to be asked for. */
const mostCountedKeys = 1_000_000;

/** @type {Record<string, string>} */
const spanTitles = { scd_valid_from: "Valid from", scd_valid_to: "Valid to" };

/** A key leads to its history, and any other value to where it comes from. @param {Visit} visit @param {Column} column @param {Values} values */
function cell({ dimension, query }, column, values) {
  if (Object.hasOwn(spanTitles, column.name)) return when(/** @type {string | null} */ (values[column.name]), "open");
  const [key, value] = [keyOf(dimension, values), show(column, values[column.name])];
  if (dimension.key.includes(column.name)) {
    return h("a", { class: "strong", ...following(() => atSameTime(dimension, "history", { key })) }, value);
  }
  const received = Boolean(query.get("as_of") && shownInstead(dimension, column));
  const about = { key, column: received ? (column.addedFor ?? column).name : column.name, received };
  return h("a", { class: received ? "quiet overwritten" : "quiet", href: atSameTime(dimension, "history", about), tabindex: -1 }, value);
}

/** @param {Visit} visit @returns {import("./table.js").Heading<Values>[]} */
function headings(visit) {
  const { dimension, query } = visit;
  return rowColumns(dimension).map((column) => {
    const sorted = query.get("sort") === column.name && (query.has("descending") ? "descending" : "ascending");
    const next = amending({ sort: sorted !== "descending" && column.name, descending: sorted === "ascending" });
    const name = Object.hasOwn(spanTitles, column.name) ? spanTitles[column.name] : column.name;
    return {
      title: [
        h("a", { class: "sort", ...next, title: `${column.type}. Click to sort.` }, h("bdi", { class: "value" }, name)),
        query.get("as_of") && h("div", {}, overwrittenBadge(dimension, column)),
      ],
      sorted,
      filter: parameterBox(filterName(column), { placeholder: "filter", title: filterHelp, "aria-label": `Filter ${name}` }),
      numeric: isNumeric(column) && !dimension.key.includes(column.name),
      cell: (values) => cell(visit, column, values),
    };
  });
}

/** @param {Visit} visit @returns {Promise<import("./table.js").Rows<Values>>} */
async function readRows(visit) {
  const { isFiltered, isSorted, rows: statementFor } = rowStatements(visit);
  if (!isFiltered && !isSorted) {
    const asked = { as_of: visit.query.get("as_of"), known_at: visit.query.get("known_at"), page_size: pageSize };
    return paged(
      (page_token) => get(visit, "rows", { ...asked, page_token }),
      ({ rows }) => rows.map((row) => ({ ...row.values, scd_valid_from: row.valid_from, scd_valid_to: row.valid_to })),
    );
  }
  const most = pageSize * pagesShown();
  const statement = statementFor(most + 1);
  const { columns, rows } = await visit.cache.get(JSON.stringify(statement), visit.version, (signal) => runQuery(statement, signal));
  const named = rows.map((row) => Object.fromEntries(columns.map(({ name }, i) => [name, row[i]])));
  return { rows: named.slice(0, most), hasMore: rows.length > most };
}

/** @param {Visit} visit @param {import("./table.js").Rows<Values>} found */
async function total(visit, { rows, hasMore }) {
  const { isFiltered, count: statement } = rowStatements(visit);
  const rowsCounted = (/** @type {number} */ n) => counted(n, isFiltered ? "matching row" : "row");
  if (!hasMore) return rowsCounted(rows.length);
  const atLeast = `More than ${number(rows.length)} rows`;
  if (!isFiltered && !visit.query.has("count") && (await count(visit)).keys > mostCountedKeys) {
    return [atLeast, " ", h("a", amending({ count: true }), "Count them")];
  }
  const { value, error } = visit.cache.peek(JSON.stringify(statement), visit.version, (signal) => runQuery(statement, signal));
  return value ? rowsCounted(Number(value.rows[0]?.[0])) : h("span", { title: error?.message }, atLeast);
}

/** The headings stay after a refusal, because a filter among them may be its cause. @param {Visit} visit */
async function rowCard(visit) {
  const { dimension, query } = visit;
  const found = await readRows(visit).catch((error) => (isRefusal(error) ? error : Promise.reject(error)));
  const isRefused = found instanceof Error;
  const { isFiltered, rows: statement } = rowStatements(visit);
  const none = isFiltered
    ? "No row matches"
    : query.get("as_of") || query.get("known_at")
      ? "There were no rows then"
      : "There are no current rows";
  const search = parameterBox("search", { placeholder: "Search all columns", "aria-label": "Search" });
  const file = [dimension.name, query.get("as_of")].filter(Boolean).join("-");
  return card(
    h("span", { id: "total" }, isRefused ? "Rows" : await total(visit, found)),
    h("span", { class: "row wide" }, search, !isRefused && downloadButton(visit, file, statement())),
    isRefused && problem(found),
    table(headings(visit), isRefused ? { rows: [] } : found, (values) => ({ key: JSON.stringify(keyOf(dimension, values)) })),
    !isRefused && found.rows.length === 0 && empty(none),
  );
}

/** @param {Visit} visit */
export async function rows(visit) {
  const { dimension, query } = visit;
  const [range, known, found] = await Promise.all([extent(visit), knownControl(visit), rowCard(visit)]);
  found.classList.add("tall");
  return [
    toolbar(
      dimension.history !== false && pastControl(visit, "as_of", "As of", range),
      known,
      keyControl(visit, (key) => atSameTime(dimension, "history", { key })),
    ),
    query.get("as_of") && overwrittenNotice(dimension, "A marked value may not be that of this time. Click it to see the value received."),
    query.get("as_of") && inheritedNotices(dimension, visit.all),
    found,
  ];
}
