// A column of type 0, 1 or 3 shows the same value at times when it had received others. Every view of the past must say so.

import { h } from "./dom.js";
import { notice } from "./parts.js";
import { atSameTime } from "./route.js";
import { fields } from "./values.js";

/** Says what a column shows in place of the value of its time, if it does. @param {Definition} dimension @param {Column} column */
export function shownInstead({ type1 }, { scd, addedFor }) {
  if (addedFor) return addedFor.scd === 3 ? "value before the latest" : "latest value";
  if (scd === 1 && type1 === "within_version") return "version's last value";
  return scd === 0 ? "first value" : scd === 1 || scd === 3 ? "latest value" : undefined;
}

/** @param {Definition} dimension */
export const overwrittenColumns = (dimension) => dimension.columns.filter((column) => shownInstead(dimension, column));

/** @param {Definition} dimension @param {Column} column */
export function overwrittenBadge(dimension, column) {
  const instead = shownInstead(dimension, column);
  const title = `This column shows its ${instead}, and not the value of that time.`;
  return instead && h("span", { class: "badge warn overwritten", title }, `type ${(column.addedFor ?? column).scd}: ${instead}`);
}

/** @param {Definition} dimension @param {Child} consequence */
export function overwrittenNotice(dimension, consequence, columns = overwrittenColumns(dimension)) {
  const named = columns.map((column) => `${column.name} (type ${(column.addedFor ?? column).scd})`);
  const subject = `In ${dimension.name}, ${new Intl.ListFormat("en").format(named)} ${named.length > 1 ? "keep" : "keeps"}`;
  return named.length > 0 && notice(`${subject} no versions. `, consequence);
}

/** @param {Definition} dimension */
export const whereReceived = (dimension) => [
  h("a", { href: atSameTime(dimension, "history") }, `The history of ${dimension.name}`),
  " has the values received.",
];

/**
 * A derived dimension takes over what such a column shows. It counts as reading those whose names occur in its columns, or in a
 * query of any layer.
 * @param {Definition} dimension @param {Definition[]} all
 */
export function inheritedNotices(dimension, all) {
  const layers = new Set([dimension]);
  for (const { sources } of layers) for (const source of all) if (sources?.includes(source.name)) layers.add(source);
  const text = [...dimension.columns.map(({ name }) => name), ...[...layers].map(({ query }) => query)].join("\n").toLowerCase();
  return [...layers].slice(1).map((source) => {
    const read = fields(source).filter((column) => shownInstead(source, column) && text.includes(column.name.toLowerCase()));
    return overwrittenNotice(source, [`So the past of ${dimension.name} may rest on values of other times. `, whereReceived(source)], read);
  });
}
