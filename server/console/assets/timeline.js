// Draws a key's versions and changes against time, with a lane for each column.

import { h } from "./dom.js";
import { shownInstead } from "./overwritten.js";
import { amending } from "./route.js";
import { evenScale, trueScale } from "./scales.js";
import { exact, fromMillis, inOrder, justBefore, millis, now, sortable } from "./time.js";
import { fields, show, text } from "./values.js";

/** @typedef {{from: string, to: string | null, version: Version, isCurrent: boolean}} Span */

/**
 * @typedef {object} Story
 * @property {Version[]} versions
 * @property {Version[]} received The versions that there would be if no column were overwritten.
 * @property {import("./changes.js").Marked[]} changes
 * @property {string | null} start Set if there may be versions before these.
 * @property {string | null} end Set if there are versions after these.
 * @property {string | null} horizon
 */

/** The API has the flag only where a scheduled change makes the current row differ from the open version. @param {Version} version */
const isCurrent = ({ current, valid_to, deleted }) => current ?? (!valid_to && !deleted);

/** Joins the versions that follow each other and show the same. @param {Version[]} versions @param {(version: Version) => string} shown */
function spans(versions, shown) {
  /** @type {Span[]} */
  const found = [];
  for (const version of versions) {
    const last = found.at(-1);
    if (last?.to === version.valid_from && shown(last.version) === shown(version)) {
      last.to = version.valid_to;
      last.isCurrent ||= isCurrent(version);
    } else found.push({ from: version.valid_from, to: version.valid_to, version, isCurrent: isCurrent(version) });
  }
  return found;
}

/** Returns the times with no live row, after the first. @param {Version[]} live @param {boolean} isCut */
const gaps = (live, isCut) =>
  live.flatMap(({ valid_to }, i) => {
    const to = live[i + 1]?.valid_from ?? null;
    return valid_to && valid_to !== to && (to || !isCut) ? { from: valid_to, to } : [];
  });

/** @param {Span} span @param {string | null} time as an address has it */
function covers({ from, to, isCurrent }, time) {
  if (!time) return isCurrent;
  if (!time.endsWith("Z")) return millis(from) <= Date.parse(time) && (!to || Date.parse(time) < millis(to));
  return sortable(from) <= sortable(time) && (!to || sortable(time) < sortable(to));
}

/** Returns the time at which to explain a span: its start, unless that can no longer be read. @param {Span} span @param {string | null} horizon */
const readable = ({ from, to }, horizon) => (!horizon || sortable(from) > sortable(horizon) ? from : to && justBefore(to));

const percent = (/** @type {number} */ share) => `${(share * 100).toFixed(4)}%`;
const range = (/** @type {{from: string, to: string | null}} */ { from, to }) =>
  to ? `${exact(from)} to ${exact(to)}` : `from ${exact(from)} on`;

/** @param {Child} label @param {Child} note @param {Child} marks */
const lane = (label, note, marks, kind = "") =>
  h(
    "div",
    { class: `lane ${kind}` },
    h("div", { class: "label" }, label, note && h("small", {}, note)),
    h("div", { class: "track" }, marks),
  );

/** @param {import("./scales.js").Scale} scale @param {{from: string, to: string | null}} span */
const place = (scale, { from, to }) => ({ left: percent(scale.x(from)), width: percent(scale.x(to) - scale.x(from)) });

/** @param {Visit} visit @param {Story} story @param {import("./scales.js").Scale} scale @param {Column} column @param {boolean} isReceived */
function columnLane({ dimension, query }, story, scale, column, isReceived) {
  const shown = (/** @type {Version} */ version) => JSON.stringify(version.values[column.name]);
  const live = (isReceived ? story.received : story.versions).filter((version) => !version.deleted);
  const instead = shownInstead(dimension, column);
  const isChosen = query.get("column") === column.name && (!instead || query.has("received") === isReceived);
  /** @type {Map<string, number>} A value that comes back has its colour again. */
  const hues = new Map();
  const all = spans(live, shown);
  const marks = all.map((span, i) => {
    const value = span.version.values[column.name];
    if (value !== null && !hues.has(shown(span.version))) hues.set(shown(span.version), hues.size % 6);
    const hue = value === null ? "void" : instead && !isReceived ? "overwritten" : `hue-${hues.get(shown(span.version))}`;
    const holdsTime = covers(span, query.get("as_of"));
    const as_of = dimension.history !== false && (holdsTime ? query.get("as_of") : readable(span, story.horizon));
    const isCut = (story.start && i === 0) || (story.end && i === all.length - 1);
    const attributes = {
      class: `span ${hue} ${span.to ? "" : "open"}`,
      style: place(scale, span),
      ...amending({ column: column.name, received: isReceived, as_of }),
      title: `${text(column, value).slice(0, 300)}\n${isCut ? "at least " : ""}${range(span)}`,
      "aria-current": isChosen && holdsTime && "true",
    };
    const label = show(column, value);
    label.removeAttribute("title");
    return h("a", attributes, label);
  });
  const name = h("bdi", { title: column.name }, column.name);
  if (isReceived) return lane(name, "as received", marks, "received");
  const type = (column.addedFor ?? column).scd ?? 2;
  return lane(name, instead ? h("span", { class: "overwritten", title: `Type ${type}` }, instead) : type !== 2 && `type ${type}`, marks);
}

/** A correction is a bar over its span, and any other change a mark. @param {import("./scales.js").Scale} scale @param {import("./changes.js").Marked} change */
function changeMark(scale, { op, time, until, effective_at, recorded_at, late, scheduled, reverted }) {
  const notes = [reverted && "reverted", late && "late", scheduled && "scheduled"].filter(Boolean);
  const dated = until ? range({ from: time, to: until }) : `at ${exact(time)}`;
  const title = `${[...notes, op].join(" ")} ${dated}${recorded_at ? `\nrecorded ${exact(recorded_at)}` : ""}`;
  if (until) return h("span", { class: `correction ${notes.join(" ")}`, style: place(scale, { from: time, to: until }), title });
  return h("span", { class: `mark ${op} ${notes.join(" ")}`, style: { left: percent(scale.x(effective_at)) }, title });
}

/** @param {Visit} visit @param {Story} story */
export function timeline(visit, story) {
  const { dimension, query } = visit;
  const { versions, changes, start, end } = story;
  const isInView = (/** @type {string} */ time) =>
    (!start || sortable(time) >= sortable(start)) && (!end || sortable(time) <= sortable(end));
  const edges = inOrder([...versions, ...story.received].flatMap((v) => [v.valid_from, v.valid_to ?? []].flat())).filter(isInView);
  const times = inOrder([...edges, ...changes.flatMap((c) => [c.effective_at, c.until ?? []].flat())]).filter(isInView);
  // A change that was reverted or did nothing may come before the first version.
  const scale = query.get("scale") === "even" ? evenScale(inOrder([...times.slice(0, 1), ...edges]), !end) : trueScale(times, !end);
  const live = versions.filter((version) => !version.deleted);

  const lanes = fields(dimension)
    .slice(dimension.key.length)
    .map((column) => [
      shownInstead(dimension, column) && !column.addedFor && columnLane(visit, story, scale, column, true),
      columnLane(visit, story, scale, column, false),
    ]);
  const numbered = live.map((v) => {
    const span = { from: v.valid_from, to: v.valid_to };
    const isAhead = versions.some((other) => other.current && sortable(other.valid_from) < sortable(v.valid_from)) || v.current === false;
    return h(
      "span",
      { class: `span version ${span.to ? "" : "open"}`, style: place(scale, span), title: `Version ${v.version_id}\n${range(span)}` },
      h("span", {}, versions.indexOf(v) + 1, v.current ? " (current)" : isAhead && " (scheduled)"),
    );
  });
  /** @param {string} label @param {number} at */
  const cursor = (label, at) => {
    if (!Number.isFinite(at) || !isInView(fromMillis(at))) return null;
    // A line at the left edge would say that the first version was there then.
    if (at < Math.floor(millis(times[0] ?? ""))) return h("span", { class: "cursor earlier" }, `← ${label} is earlier`);
    return h("span", { class: "cursor", style: { left: percent(scale.x(fromMillis(at))) } }, label);
  };
  const behind = [
    scale.ticks.map(({ x }) => h("span", { class: "rule", style: { left: percent(x) } })),
    gaps(live, end !== null).map((gap) => h("span", { class: "gap", style: place(scale, gap), title: `No row: ${range(gap)}` })),
    changes.some((change) => change.scheduled) && cursor("now", Date.parse(query.get("known_at") ?? "") || now()),
    cursor("as of", Date.parse(query.get("as_of") ?? "")),
  ];
  const axis = scale.ticks.map(({ x, label }) => h("span", { class: "tick", style: { left: percent(x) } }, label));
  const arrivals = changes.map((change) => changeMark(scale, change));
  const all = [
    lane("", null, behind, "backdrop"),
    lane("", null, axis, "axis"),
    lane("Changes", null, arrivals, "own"),
    lane("Versions", null, numbered, "own last"),
    lanes,
  ];
  return h("div", { class: "lanes" }, h("div", { style: { minWidth: scale.width ?? "48rem" } }, all));
}

export function legend() {
  const item = (/** @type {string} */ kind, /** @type {string} */ label) => h("span", { class: "row" }, h("span", { class: kind }), label);
  const items = [
    item("mark", "change"),
    item("mark late", "late change"),
    item("mark delete", "delete"),
    item("mark scheduled", "scheduled"),
    item("correction", "correction"),
    item("mark reverted", "reverted"),
    item("gap", "no row"),
  ];
  return h("footer", { class: "legend" }, items, h("span", { class: "hint" }, "Click a value to see where it comes from"));
}
