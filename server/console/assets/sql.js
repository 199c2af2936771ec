// A page for queries. The statement is in the address, so the address is the link to share.

import { runQuery, status } from "./api.js";
import { timeControl, toolbar } from "./controls.js";
import { behindNotice } from "./derived.js";
import { boxOf, h } from "./dom.js";
import { downloadButton } from "./download.js";
import { quoted } from "./filters.js";
import { lineChart } from "./linechart.js";
import { inheritedNotices, overwrittenBadge, overwrittenNotice, whereReceived } from "./overwritten.js";
import { card, empty, notice, pageTitle, problem } from "./parts.js";
import { amended, go } from "./route.js";
import { sliced, table } from "./table.js";
import { clock, duration, now } from "./time.js";
import { counted, fields, isNumeric, number, show } from "./values.js";

const mostRows = 10_000;

/** A result is of one moment. It is read again only when Run is pressed, which this counts. */
let runs = 0;

function run() {
  const box = boxOf("sql");
  box.defaultValue = box.value;
  runs++;
  go(amended({ sql: box.value, y: null }));
}

/** A button that types its text into the statement. @param {string} label */
function inserting(label, typed = label) {
  const onclick = () => {
    const box = boxOf("sql");
    box.setRangeText(typed, box.selectionStart ?? 0, box.selectionEnd ?? 0, "end");
    box.focus();
  };
  return h("button", { class: "plain", type: "button", title: `Type ${typed}`, onclick }, h("bdi", {}, label));
}

/** @param {Definition} dimension */
function tablesOf(dimension) {
  const { name, history, version_ids } = dimension;
  /** @type {Column[]} */
  const added = [
    { name: "scd_version_id", type: version_ids === "integer" ? "int" : "string" },
    ...["scd_valid_from", "scd_valid_to", "scd_updated_at"].map((name) => ({ name, type: "timestamp" })),
    ...(history === false ? [] : ["scd_is_current", "scd_is_deleted"].map((name) => ({ name, type: "bool, in the history" }))),
  ];
  const columns = [...fields(dimension), ...added].map((column) =>
    h(
      "li",
      {},
      inserting(column.name, quoted(column.name)),
      h("span", { class: "faint" }, column.type),
      overwrittenBadge(dimension, column),
    ),
  );
  const past = history !== false && [inserting(`${name}_history`), inserting(`${name}_as_of(T)`, `${name}_as_of(now())`)];
  const tables = h("div", { class: "tables" }, inserting(name, quoted(name)), past);
  return h("details", { "data-key": name }, h("summary", {}, name), tables, h("ul", {}, columns));
}

/** Shows the line of an error, with its place marked. @param {string} sql @param {number} position in code points, from 1 */
function placeOf(sql, position) {
  const before = [...sql].slice(0, position - 1).join("");
  const [, word = "", rest = ""] = /^("[^"\n]*"|[\p{L}\p{N}_]+|.?)(.*)/u.exec(sql.slice(before.length)) ?? [];
  const lines = before.split("\n");
  const lead = lines.at(-1) ?? "";
  const onclick = () => {
    boxOf("sql").focus();
    boxOf("sql").setSelectionRange(before.length, before.length + word.length);
  };
  return [
    h("button", { class: "plain place", type: "button", onclick }, `Line ${lines.length}, column ${[...lead].length + 1}`),
    h("code", { class: "line" }, lead, h("mark", {}, word || " "), rest),
  ];
}

/** Returns the dimensions that a statement may read. @param {Definition[]} all @param {string} sql @param {boolean} onlyPast */
const namedIn = (all, sql, onlyPast) =>
  all.filter(({ name }) => new RegExp(`\\b${name}(_history|_as_of)${onlyPast ? "" : "?"}\\b`, "i").test(sql));

/** @param {Definition[]} all @param {Page} page @param {Statement} statement */
function answer(all, page, statement) {
  const { value, error } = page.cache.peek(JSON.stringify([statement, runs]), "", async (signal) => {
    const startedAt = now();
    const derived = namedIn(all, statement.sql, false).filter(({ query }) => query);
    const [result, ...statuses] = await Promise.all([
      runQuery({ ...statement, max_rows: mostRows }, signal),
      ...derived.map(({ name }) => status(signal, name)),
    ]);
    return { result, refreshes: statuses.flatMap((each) => each.derived), startedAt, took: (now() - startedAt) / 1000 };
  });
  if (error) return problem(error, error.position !== undefined && placeOf(statement.sql, error.position));
  if (!value) return h("div", { class: "card" }, empty("Running…"));

  const { result, refreshes, startedAt, took } = value;
  const past = namedIn(all, statement.sql, !statement.as_of);
  /** @param {string} name */
  const badgeFor = (name) =>
    past.flatMap((dimension) =>
      fields(dimension).flatMap((column) => (column.name === name && overwrittenBadge(dimension, column)) || []),
    )[0];
  const headings = result.columns.map((column, i) => ({
    title: [h("bdi", { class: "value", title: column.type }, column.name), h("div", {}, badgeFor(column.name))],
    numeric: isNumeric(column),
    cell: (/** @type {unknown[]} */ row) => show(column, row[i]),
  }));
  const total = result.truncated ? `The first ${number(result.rows.length)} rows` : counted(result.rows.length, "row");
  const grid = card(
    h("span", { id: "total" }, total),
    h(
      "span",
      { class: "row wide" },
      h("span", { class: "faint" }, `read at ${clock(startedAt)}, in ${duration(took)}`),
      downloadButton(page, "result", statement),
    ),
    table(headings, sliced(result.rows)),
  );
  grid.classList.add("tall");
  return [
    refreshes.map(behindNotice),
    past.map((dimension) => [
      overwrittenNotice(dimension, ["A past row may show a value of another time. ", whereReceived(dimension)]),
      inheritedNotices(dimension, all),
    ]),
    lineChart(result, page.query),
    grid,
  ];
}

/** @param {Definition[]} all @param {Page} page */
export async function sql(all, page) {
  const { query } = page;
  const statement = { sql: query.get("sql") ?? "", as_of: query.get("as_of") || undefined, known_at: query.get("known_at") || undefined };
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  };
  const placeholder = `SELECT * FROM ${all[0]?.name ?? "NAME"} LIMIT 100`;
  const editor = h(
    "textarea",
    { id: "sql", class: "code", rows: 7, "aria-label": "Statement", spellcheck: "false", placeholder, onkeydown },
    statement.sql,
  );
  const box = boxOf("sql");
  const isEdited = Boolean(statement.sql) && box?.defaultValue === statement.sql && box.value !== statement.sql.replace(/\r\n?/g, "\n");
  const controls = toolbar(
    h("button", { id: "run", class: "primary", type: "button", title: "Ctrl+Enter", onclick: run }, "Run"),
    timeControl("as_of", "As of"),
    timeControl("known_at", "Known at"),
    statement.sql &&
      h("a", { id: "share", href: location.href, title: "Whoever opens it runs the query with their own rights" }, "Link to this query"),
  );
  return [
    pageTitle("SQL", "One read-only statement, in DuckDB's dialect"),
    h(
      "div",
      { class: "split" },
      h(
        "div",
        { class: "stack" },
        editor,
        controls,
        isEdited && notice("The result and the link are those of the statement before your edit."),
        statement.sql.trim() && answer(all, page, statement),
      ),
      card("Tables", null, h("div", { class: "catalog" }, all.map(tablesOf))),
    ),
  ];
}
