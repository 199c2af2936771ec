// All that a view shows is in the address, after the #, so that it can be shared and stays out of servers' logs.

import { encode } from "./api.js";

/** Stands for the dimension in the address of a view that has none. No dimension can have this name. */
export const serverWide = "-";

/** @param {string} dimension @param {Query} query */
export const link = (dimension, view = "", query = {}) => `#/${dimension}${view && `/${view}`}${encode(query)}`;

export function current() {
  const [, dimension = "", view = "", search = ""] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { dimension, view, query: new URLSearchParams(search) };
}

/** Returns the link to this view with some parameters changed. A list starts at its first page again. @param {Query} changes */
export function amended(changes) {
  const { dimension, view, query } = current();
  return link(dimension, view, { ...Object.fromEntries(query), key: query.getAll("key"), pages: null, ...changes });
}

/**
 * Returns the link to another view at the times that this one shows, as far as the dimension can be read at them.
 * @param {Pick<Definition, "name" | "query" | "history">} dimension @param {Query} more
 */
export function atSameTime({ name, query: sql, history }, view = "", more = {}) {
  const { view: here, query } = current();
  const asOf = history !== false && query.get(here === "diff" ? "to" : "as_of");
  return link(name, view, { [view === "diff" ? "to" : "as_of"]: asOf, known_at: !sql && query.get("known_at"), ...more });
}

/**
 * Returns the attributes of a link whose target is worked out again at the click. Pressing the button may have entered a time,
 * by leaving its box, after the link was drawn.
 * @param {() => string} target
 */
export const following = (target) => ({
  href: target(),
  onclick: (/** @type {{currentTarget: Element}} */ event) => event.currentTarget.setAttribute("href", target()),
});

/** @param {Query} changes */
export const amending = (changes) => following(() => amended(changes));

/** Changes the address at once, and draws the view again even if that is the same. @param {string} target */
export function go(target, replace = false) {
  const isSame = new URL(target, location.href).href === location.href;
  history[replace || isSame ? "replaceState" : "pushState"](null, "", target);
  dispatchEvent(new HashChangeEvent("hashchange"));
}
