// Where the chosen value of a timeline comes from.

import { get } from "./api.js";
import { batchLink, tagLink } from "./batches.js";
import { h } from "./dom.js";
import { overwrittenBadge, shownInstead } from "./overwritten.js";
import { card, code, empty, facts } from "./parts.js";
import { amending } from "./route.js";
import { duration, exact, millis, sortable } from "./time.js";
import { fields, show, spell } from "./values.js";

/** A derived dimension keeps no earlier results to link to. @param {Definition} dimension @param {Arrival} arrival @param {string} what @returns {[string, Child][]} */
function told(dimension, { time, batch, tag, recorded_at }, what) {
  const delay = time && recorded_at && !dimension.query ? (millis(recorded_at) - millis(time)) / 1000 : 0;
  const known = recorded_at && h("a", { ...amending({ known_at: recorded_at }), title: "Show what was known then" }, exact(recorded_at));
  return [
    [what, time && exact(time)],
    [
      "Recorded",
      recorded_at && [dimension.query ? exact(recorded_at) : known, delay >= 1 && h("div", { class: "faint" }, `${duration(delay)} later`)],
    ],
    ["Batch", batchLink(dimension, batch)],
    ["Tag", tagLink(dimension, tag)],
  ];
}

/** @param {Visit} visit @param {Column} column @param {boolean} as_received */
async function explain(visit, column, as_received) {
  const { query } = visit;
  const answer = await get(visit, "explain", {
    key: query.getAll("key"),
    as_of: query.get("as_of"),
    known_at: query.get("known_at"),
    as_received,
  });
  return { version: answer, origin: answer.columns.find((each) => each.column === column.name) };
}

/** An overwritten column has two values at a time: the one that reads show, and the one received. Each leads to the other. @param {Visit} visit @param {Column} column @param {boolean} isReceived @returns {Promise<[string, Child]>} */
async function otherValue(visit, column, isReceived) {
  const named = column.addedFor ?? column;
  const { origin } = await explain(visit, named, !isReceived);
  const value = origin && h("a", amending({ column: named.name, received: !isReceived }), show(named, origin.value));
  return [isReceived ? "Reads show" : "Received for then", value && [value, " ", isReceived && overwrittenBadge(visit.dimension, column)]];
}

/** @param {Visit} visit @param {string | null} horizon */
export async function explanation(visit, horizon) {
  const { dimension, query } = visit;
  const column = fields(dimension).find(({ name }) => name === query.get("column"));
  const isOverwritten = column && shownInstead(dimension, column) !== undefined;
  const isReceived = Boolean(isOverwritten && query.has("received"));
  const { version, origin } = column ? await explain(visit, column, isReceived) : {};
  if (!column || !version || !origin) return h("div", { class: "card" }, empty("The dimension has no such column now"));

  const { first_set: first, op, sequence, until } = origin;
  const repeated = first && (first.batch !== origin.batch || first.time !== origin.time);
  const isFolded = horizon && sortable(origin.valid_from) < sortable(horizon);
  const value = facts([
    ["Value", [h("strong", { class: "whole" }, show(column, origin.value, 100_000)), !isReceived && overwrittenBadge(dimension, column)]],
    ["From", [exact(origin.valid_from), isFolded && h("div", { class: "faint" }, "as far as the history that is kept shows")]],
    ["To", origin.valid_to ? exact(origin.valid_to) : "open"],
    isOverwritten ? await otherValue(visit, column, isReceived) : ["", null],
    ["Version", !isReceived && code(version.version_id)],
  ]);
  const sources = op
    ? [
        repeated && facts(told(dimension, first, "First set at")),
        facts([
          ...told(dimension, origin, repeated ? "Last set at" : "Set at"),
          ["Change", sequence ? `${op}, sequence ${spell(sequence)}` : op],
          ["Until", until && exact(until)],
        ]),
      ]
    : h("p", { class: "facts faint" }, "No change that is kept has set this column.");
  return card(
    ["Where ", h("bdi", { class: "value named" }, column.name), isReceived && ", as received,", " comes from"],
    h("a", amending({ column: null, received: null }), "Close"),
    h("div", { class: "explanation" }, value, sources),
  );
}
