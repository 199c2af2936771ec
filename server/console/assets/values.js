// How columns and their values are shown.

import { h } from "./dom.js";
import { exact } from "./time.js";

/** Returns the columns of a version, with those that types 3 and 6 add. @param {Definition} dimension @returns {Column[]} */
export function fields(dimension) {
  const keyFirst = [...keyColumns(dimension), ...dimension.columns.filter((column) => !dimension.key.includes(column.name))];
  return keyFirst.flatMap((column) => {
    const prefix = column.scd === 3 ? "previous_" : column.scd === 6 && "current_";
    return prefix ? [column, { name: prefix + column.name, type: column.type, addedFor: column }] : [column];
  });
}

/** @param {Definition} dimension */
export const keyColumns = (dimension) => dimension.key.flatMap((name) => dimension.columns.filter((column) => column.name === name));

/** Spells a value as the API takes it in a query. @param {unknown} value */
export const spell = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {Definition} dimension @param {Values} values */
export const keyOf = (dimension, values) => dimension.key.map((name) => spell(values[name]));

/** @param {Column} column */
export const isNumeric = (column) => /^(int|float|decimal)/.test(column.type);

/** Returns all of a value as text. @param {Column} column @param {unknown} value */
export function text(column, value) {
  if (value === null || column.type === "json") return JSON.stringify(value);
  return column.type === "timestamp" ? exact(spell(value)) : spell(value);
}

/** Spaces at an edge or in a run, any other white space, and characters that have no shape. The parts of an emoji are left alone. */
const unseen = /(^ +| +$| {2,}|[^\S ]|(?!\u200d\p{Emoji}|(?<=\p{Emoji})\ufe0f)[\p{Cc}\p{Cf}\p{DI}])/u;

/** @type {Record<string, string>} */
const signs = { " ": "·", "\n": "↵", "\r": "␍", "\t": "⇥" };

/** Gives a sign to each character that could not be seen. The sign is style, so a copy has the true text. @param {string} text */
export const withSigns = (text, signed = unseen) =>
  text.split(signed).map((piece, i) => {
    if (i % 2 === 0) return piece;
    const sign = [...piece].map((c) => signs[c] ?? `U+${c.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`);
    return h("span", { class: "sign", "data-sign": sign.join("") }, piece);
  });

/** Shows a value so that null and empty text look like no other, and a long one ends in a sign. @param {Column} column @param {unknown} value */
export function show(column, value, most = 300) {
  const all = text(column, value);
  if (value === null || all === "") return h("span", { class: "nothing" }, value === null ? "null" : "empty");
  const shown = all.length > most ? `${all.slice(0, most).toWellFormed()}…` : all;
  const kind = /^(json|bytes)/.test(column.type) ? "value code" : "value";
  return h("bdi", { class: kind, title: all.length > 30 && shown }, withSigns(shown));
}

/** @param {number} n */
export const number = (n) => n.toLocaleString("en");

/** @param {number} n @param {string} one */
export const counted = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(n, 1)) / 3));
  return `${Number((n / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {Counts} counts @param {number} n */
export const size = (counts, n) => (counts.estimated ? `≈ ${number(Number(n.toPrecision(2)))}` : number(n));
