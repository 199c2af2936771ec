// Turns the search, the filters and the order of the Rows view into SQL. What the visitor typed travels only as parameters.

import { fromTyped } from "./time.js";
import { fields } from "./values.js";

export const filterHelp = "Text that the value contains, or: =exact  !=other  >5  <=2025-03-01  null  not null";

/** @param {Column} column */
export const filterName = (column) => `where.${column.name}`;

/** @param {string} name */
export const quoted = (name) => `"${name.replaceAll('"', '""')}"`;

/** Returns a row's columns in SQL, with its span. @param {Definition} dimension @returns {Column[]} */
export const rowColumns = (dimension) => [
  ...fields(dimension),
  { name: "scd_valid_from", type: "timestamp" },
  { name: "scd_valid_to", type: "timestamp" },
];

/** @param {Column} column */
const asText = ({ name, type }) => (type === "bytes" ? `to_base64(${quoted(name)})` : `${quoted(name)}::VARCHAR`);

/** @param {Column} column @param {string} typed @param {(value: string) => string} parameter */
function condition(column, typed, parameter) {
  const name = quoted(column.name);
  if (/^\s*(not\s+)?null\s*$/i.test(typed)) return `${name} IS ${/not/i.test(typed) ? "NOT NULL" : "NULL"}`;
  const [, operator, rest = ""] = /^(?:(!=|<>|<=|>=|[=<>]) ?)?(.*)$/s.exec(typed) ?? [];
  const isText = /^(string|json|bytes)/.test(column.type);
  if (isText && !operator) return `contains(lower(${asText(column)}), lower(${parameter(typed)}))`;
  const value = isText ? rest : /^(date|timestamp)/.test(column.type) ? fromTyped(rest) : rest.trim();
  // A date stands for its whole day.
  const left = isText ? asText(column) : column.type === "timestamp" && /^[\d-]+$/.test(value) ? `${name}::DATE` : name;
  return `${left} ${operator === "!=" || operator === "<>" ? "IS DISTINCT FROM" : (operator ?? "=")} ${parameter(value)}`;
}

/** @param {Visit} visit */
export function rowStatements({ dimension, query }) {
  /** @type {string[]} */
  const params = [];
  const parameter = (/** @type {string} */ value) => `$${params.push(value)}`;
  const columns = rowColumns(dimension);
  const conditions = columns.flatMap((column) => {
    const typed = query.get(filterName(column));
    return typed ? condition(column, typed, parameter) : [];
  });
  const whole = `lower(concat_ws(chr(31), ${fields(dimension).map(asText).join(", ")}))`;
  for (const word of query.get("search")?.match(/\S+/g) ?? []) conditions.push(`contains(${whole}, lower(${parameter(word)}))`);

  const sorted = columns.find(({ name }) => name === query.get("sort"));
  const first = sorted ? [`${quoted(sorted.name)} ${query.has("descending") ? "DESC" : "ASC"} NULLS LAST`] : [];
  const from = `FROM ${quoted(dimension.name)}${conditions.length ? ` WHERE ${conditions.join(" AND ")}` : ""}`;
  const order = `ORDER BY ${[...first, ...dimension.key.map(quoted)].join(", ")}`;
  const rest = { params, as_of: query.get("as_of") || undefined, known_at: query.get("known_at") || undefined };
  return {
    isFiltered: conditions.length > 0,
    isSorted: first.length > 0,
    count: { sql: `SELECT count(*) ${from}`, ...rest },
    rows: (/** @type {number} */ limit = 0) => ({ sql: `SELECT * ${from} ${order}${limit ? ` LIMIT ${limit}` : ""}`, ...rest }),
  };
}
