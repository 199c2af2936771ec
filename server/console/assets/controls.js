// The controls of a view. Each only changes the address.

import { count, get } from "./api.js";
import { boxOf, h } from "./dom.js";
import { amended, amending, current, go } from "./route.js";
import { beginning, exact, fromMillis, fromTyped, inOrder, millis, now } from "./time.js";
import { keyColumns } from "./values.js";

/**
 * A box for one parameter of the address. Its text counts once Enter is pressed or the box is left.
 * @param {string} name @param {import("./dom.js").Attributes} attributes @param {(typed: string) => string} spelt
 */
export function parameterBox(name, attributes, spelt = (typed) => typed) {
  /** @param {{currentTarget: HTMLInputElement, key?: string}} event */
  const enter = ({ currentTarget: box, key }) => {
    // A box stays the active element when it is the whole window that is left.
    const isDone = key ? key === "Enter" : document.activeElement !== box;
    if (!isDone || box.value === box.defaultValue) return;
    box.defaultValue = box.value;
    go(amended({ [name]: spelt(box.value) }));
  };
  const value = current().query.get(name) ?? "";
  return h("input", { id: name, value, autocomplete: "off", spellcheck: "false", onblur: enter, onkeydown: enter, ...attributes });
}

/** @param {string} name @param {string} label @param {HTMLElement} box @param {Child} [extra] */
export function control(name, label, box, extra) {
  const reset = current().query.get(name) && h("a", { class: "reset", ...amending({ [name]: null }), "aria-label": `Reset ${label}` }, "×");
  return h(
    "div",
    { class: "control", "data-key": name },
    h("label", { for: name }, label),
    h("div", { class: "row" }, h("span", { class: "box" }, box, reset), extra),
  );
}

/** @param {string} name @param {string} label @param {Child} [extra] */
export function timeControl(name, label, extra, unset = "now") {
  const given = current().query.get(name) ?? "";
  const title = "A date such as 2025-03-01, or a time such as 2025-03-01 14:30, in UTC";
  const value = /^[\d-]+T[\d:.]+Z$/.test(given) ? exact(given) : given;
  const spelt = (/** @type {string} */ typed) => (typed.trim().toLowerCase() === unset ? "" : fromTyped(typed));
  return control(name, label, parameterBox(name, { value, placeholder: unset, title }, spelt), extra);
}

/** Stands in for the beginning of time, which would leave a slider no room for the changes. @param {Visit} visit */
async function beforeFirstChange(visit) {
  const { versions } = await get(visit, "history", { page_size: 500 });
  const [first] = inOrder(versions.flatMap((v) => [v.valid_from, v.valid_to ?? beginning]).filter((time) => time !== beginning));
  return first ? millis(first) - 86_400_000 : millis(beginning);
}

/** Returns the times over which a dimension can be read and has changed. @param {Visit} visit */
export async function extent(visit) {
  const { earliest, latest, horizon } = await count(visit);
  if (!earliest || !latest) return null;
  // The horizon moves on, so keep clear of it: by an hour, or less if little is retained.
  const clear = (/** @type {number} */ at) => at + Math.min(3_600_000, Math.abs(now() - at) / 10);
  const start = earliest === beginning && latest !== beginning ? await beforeFirstChange(visit) : millis(earliest);
  const from = Math.max(start, horizon ? clear(millis(horizon)) : Number.NEGATIVE_INFINITY);
  const to = Math.max(from, millis(latest));
  const step = to - from > 100 * 86_400_000 ? 86_400_000 : to - from > 100_000 ? 1000 : 1;
  return { from: Math.ceil(from / step) * step, to: Math.ceil(to / step) * step, step };
}

/** A time in the dimension's past, with a slider. @param {Visit} visit @param {string} name @param {string} label @param {Awaited<ReturnType<typeof extent>>} range */
export function pastControl({ query }, name, label, range, unset = "now") {
  // The slider keeps its room when there is nothing to choose, so that the page does not move when there is.
  const { from = 0, to = 0, step = 1 } = range ?? {};
  const at = Date.parse(query.get(name) ?? "");
  const slider = h("input", {
    id: `${name}-slider`,
    type: "range",
    min: from,
    max: to,
    step,
    disabled: from === to,
    value: Number.isNaN(at) ? Math.min(to, now() + step) : at,
    "aria-label": `${label}, slider`,
    oninput: ({ currentTarget }) => {
      boxOf(name).value = exact(fromMillis(currentTarget.valueAsNumber));
    },
    onchange: ({ currentTarget }) => {
      currentTarget.defaultValue = currentTarget.value;
      go(amended({ [name]: fromTyped(boxOf(name).value) }));
    },
  });
  return timeControl(name, label, slider, unset);
}

/** The moment up to which batches count, with a list of the latest. A derived dimension has none. @param {Visit} visit */
export async function knownControl(visit) {
  if (visit.dimension.query) return null;
  const { batches } = await get(visit, "batches", { page_size: 200 });
  const options = batches.map(({ recorded_at, batch, kind, tag, earliest }) => {
    const label = [`#${batch.split("-")[1]} ${kind}`, kind === "snapshot" && earliest && `of ${earliest.slice(0, 10)}`, tag.slice(0, 40)];
    const selected = recorded_at === visit.query.get("known_at");
    return h("option", { "data-key": batch, value: recorded_at, selected }, label.filter(Boolean).join(" "));
  });
  const list = h(
    "select",
    { id: "known_at-batch", "aria-label": "Known after batch", onchange: (event) => go(amended({ known_at: event.currentTarget.value })) },
    h("option", { value: "" }, "After a batch…"),
    options,
  );
  return timeControl("known_at", "Known at", list);
}

/** A box for each part of the key. @param {Visit} visit @param {(key: string[]) => string} target */
export function keyControl({ dimension, query }, target) {
  const boxes = dimension.key.map((name, i) =>
    h("input", {
      id: `key-${i}`,
      class: "key",
      value: query.getAll("key")[i],
      placeholder: name,
      "aria-label": name,
      autocomplete: "off",
      spellcheck: "false",
    }),
  );
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const key = keyColumns(dimension).map(({ type }, i) => {
      const box = boxOf(`key-${i}`);
      box.defaultValue = box.value;
      return type === "timestamp" || type === "date" ? fromTyped(box.value) : box.value;
    });
    go(target(key));
  };
  return h(
    "form",
    { class: "control", onsubmit },
    h("label", { for: "key-0" }, "Key"),
    h("div", { class: "row" }, boxes, h("button", {}, "Show history")),
  );
}

/** A choice among a few links, of which the first is the default. @param {string} name @param {[string, string][]} choices */
export function choice(name, choices) {
  const chosen = current().query.get(name) ?? choices[0]?.[0];
  return h(
    "div",
    { class: "choice" },
    choices.map(([value, label]) => h("a", { ...amending({ [name]: value }), "aria-current": value === chosen && "true" }, label)),
  );
}

/** A badge that sets a filter, or lifts it if it is set. @param {string} name @param {string} value @param {Child} label */
export function filterBadge(name, value, label = value, tone = "") {
  const isSet = current().query.get(name) === value;
  const title = isSet ? "Show all" : "Show only these";
  return h("a", { class: `badge ${tone}`, ...amending({ [name]: !isSet && value }), title, "aria-current": isSet && "true" }, label);
}

/** @param {Child[]} controls */
export const toolbar = (...controls) => h("div", { class: "toolbar" }, controls);
