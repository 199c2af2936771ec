// One key's history: its timeline, where a value comes from, and its changes.

import { get } from "./api.js";
import { changeCard, readChanges } from "./changes.js";
import { choice, keyControl, knownControl, timeControl, toolbar } from "./controls.js";
import { h } from "./dom.js";
import { explanation } from "./explanation.js";
import { inheritedNotices, overwrittenColumns } from "./overwritten.js";
import { attempt, badge, card, empty, notice } from "./parts.js";
import { amended, amending } from "./route.js";
import { exact, inOrder, sortable, toTheSecond } from "./time.js";
import { legend, timeline } from "./timeline.js";
import { counted, keyOf, show } from "./values.js";

/** A timeline has so many versions at most. Links lead on from there. */
const mostVersions = 500;

/** @param {Visit} visit */
async function story(visit) {
  const { dimension, query } = visit;
  const [key, from] = [query.getAll("key"), query.get("from")];
  const about = { key, known_at: query.get("known_at") };
  const readVersions = (/** @type {boolean} */ as_received) =>
    get(visit, "history", { ...about, from, as_received, page_size: mostVersions });
  const [stored, received, { changes, isAll }, { horizon }] = await Promise.all([
    readVersions(false),
    readVersions(overwrittenColumns(dimension).length > 0),
    readChanges(visit, about),
    get(visit, "count", { sample: 1 }),
  ]);
  const parts = key.map((part, i) => [i > 0 && ", ", show({ name: "", type: "string" }, part)]);
  const title = [dimension.key.join(", "), " ", h("span", { class: "named" }, parts)];
  if (stored.versions.length === 0) {
    const none = empty("This key has no versions", about.known_at && "It had none that were known then.");
    return [card(title, null, none), changes.length > 0 && changeCard(visit, changes, isAll)];
  }

  // The timeline covers the times for which both lists are complete.
  const start = (from && inOrder([stored, received].flatMap(({ versions }) => versions[0]?.valid_from ?? [])).at(-1)) || null;
  const end = inOrder([stored, received].flatMap((each) => (each.next_page_token && each.versions.at(-1)?.valid_to) || []))[0] ?? null;
  const isBeforeEnd = (/** @type {string} */ time) => !end || sortable(time) < sortable(end);
  const inView = ({ versions } = stored) => versions.filter((version) => isBeforeEnd(version.valid_from));
  const summary = [
    counted(inView(stored).length, "version") + (start ? ` from ${exact(start)}` : ""),
    from && h("a", amending({ from: null }), "Back to the first"),
    end && h("a", amending({ from: end }), `More from ${exact(end)}`),
    choice("scale", [
      ["", "To scale"],
      ["even", "Even steps"],
    ]),
  ];
  const arrivals = changes.filter(({ effective_at: at }) => (!start || sortable(at) >= sortable(start)) && isBeforeEnd(at));
  const drawn = timeline(visit, { versions: inView(stored), received: inView(received), changes: arrivals, start, end, horizon });
  const isFolded = horizon && stored.versions.some((version) => sortable(version.valid_from) < sortable(horizon));
  return [
    isFolded &&
      notice(`History is kept from ${toTheSecond(horizon)} on. The values of that time may have begun earlier or later than shown.`),
    dimension.history !== false && inheritedNotices(dimension, visit.all),
    card(title, h("span", { class: "row wide faint" }, summary), drawn, legend()),
    query.has("column") && (await attempt(() => explanation(visit, horizon))),
    changeCard(visit, changes, isAll),
  ];
}

/** @param {Visit} visit */
async function someKeys(visit) {
  const { rows } = await get(visit, "rows", { as_of: visit.query.get("as_of"), known_at: visit.query.get("known_at"), page_size: 8 });
  const links = rows
    .map((row) => keyOf(visit.dimension, row.values))
    .map((key) => h("a", amending({ key }), badge(key.join(", "), "accent")));
  return h(
    "div",
    { class: "card" },
    empty("Enter a key to see its history", links.length > 0 && h("span", { class: "row" }, "or try", links)),
  );
}

/** @param {Visit} visit */
export async function history(visit) {
  const [known, body] = await Promise.all([knownControl(visit), attempt(() => (visit.query.has("key") ? story(visit) : someKeys(visit)))]);
  const key = keyControl(visit, (key) => amended({ key, from: null, column: null, received: null, only: null }));
  return [toolbar(key, visit.dimension.history !== false && timeControl("as_of", "As of"), known), body];
}
