// The pieces that several views share.

import { isRefusal } from "./api.js";
import { h } from "./dom.js";
import { ago, exact, toTheSecond } from "./time.js";

/** @param {Child} title @param {Child} aside @param {Child[]} body */
export const card = (title, aside, ...body) =>
  h("section", { class: "card", "data-key": typeof title === "string" && title }, h("header", {}, h("h2", {}, title), aside), body);

/** The head of a view that belongs to no dimension. @param {string} title @param {Child} note */
export const pageTitle = (title, note) => h("header", { class: "plain" }, h("h1", {}, title), h("span", { class: "faint" }, note));

/** @param {Child} label */
export const badge = (label, tone = "") => h("span", { class: `badge ${tone}` }, label);

/** @type {Record<string, string>} */
const tones = { ok: "good", failing: "bad", unavailable: "bad", waiting: "warn", lagging: "warn", suspended: "warn" };

/** @param {string} state */
export const stateBadge = (state, label = state) => badge(label, `dot ${tones[state] ?? ""}`);

/** @param {string} label @param {Child} figure @param {Child} [detail] */
export const stat = (label, figure, detail) =>
  h("div", { class: "stat" }, h("dt", {}, label), h("dd", {}, figure), detail && h("dd", { class: "faint" }, detail));

/** Leaves out those with nothing to say. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );

/** @param {string} title @param {Child[]} help */
export const empty = (title, ...help) => h("div", { class: "empty" }, h("strong", {}, title), help.length > 0 && h("p", {}, help));

/** @param {Child[]} text */
export const notice = (...text) => h("p", { class: "notice", role: "note" }, text);

/** What an operator should know that is no failure. @param {string} text */
export const advice = (text) => text && h("p", { class: "past-problem" }, badge("advice", "warn"), " ", text);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** Spells a command for a POSIX shell. One click selects all of it. @param {string[]} words */
export function command(...words) {
  const quoted = words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`));
  return h("code", { class: "command" }, quoted.join(" "));
}

/** @param {string | null} time */
export const when = (time, otherwise = "–") =>
  time ? h("time", { datetime: time, title: `${exact(time)} UTC` }, toTheSecond(time)) : h("span", { class: "faint" }, otherwise);

/** @param {string | null | undefined} time */
export const since = (time) =>
  time ? h("time", { datetime: time, title: `${exact(time)} UTC` }, ago(time)) : h("span", { class: "faint" }, "never");

/** @param {unknown} error @param {Child[]} more */
export const problem = (error, ...more) =>
  h("p", { class: "problem", role: "alert" }, error instanceof Error ? error.message : String(error), more);

/** Shows a refusal in place of a part, so that the controls that caused it stay. @param {() => Promise<Child>} draw */
export async function attempt(draw) {
  try {
    return await draw();
  } catch (error) {
    if (!isRefusal(error)) throw error;
    return problem(error);
  }
}
