// How everything that feeds, refreshes, copies or backs up a dimension stands, in brief.

import { isRefusal, status } from "./api.js";
import { h } from "./dom.js";
import { problem, stateBadge } from "./parts.js";
import { atSameTime } from "./route.js";
import { token } from "./token.js";

/** @type {string | null | undefined} The token that may not read every dimension. It is not refused over and over. */
let limitedToken;

/** Returns a status that covers at least these dimensions. It has the backup if the visitor may read all. @param {Definition[]} some @param {AbortSignal} signal @returns {Promise<Status>} */
export async function statusOf(some, signal) {
  try {
    if (limitedToken !== token()) return await status(signal);
  } catch (error) {
    if (!isRefusal(error) || error.reason !== "permission_denied") throw error;
    limitedToken = token();
  }
  const each = await Promise.all(some.map(({ name }) => status(signal, name)));
  return {
    statuses: each.flatMap((one) => one.statuses),
    sources: each.flatMap((one) => one.sources),
    scheduled: each.flatMap((one) => one.scheduled),
    derived: each.flatMap((one) => one.derived),
    freshness: each.flatMap((one) => one.freshness),
  };
}

/** @typedef {{dimension: string, label: string, state: string, error: string}} State */

/** @param {Status} status @returns {Map<string, State[]>} by dimension */
export function statesByDimension({ sources, derived, statuses }) {
  const all = [
    ...sources.map((s) => ({ ...s, label: `source ${s.name}` })),
    ...derived.map((s) => ({ ...s, label: "refresh" })),
    ...statuses.map((s) => ({ ...s, label: s.destination })),
  ];
  return Map.groupBy(all, (s) => s.dimension);
}

/** @param {State[]} states */
export function stateBadges(states) {
  const badges = states.map(({ dimension, label, state, error }) =>
    h("a", { href: atSameTime({ name: dimension }, "replication"), title: error }, stateBadge(state, `${label} ${state}`)),
  );
  return h("span", { class: "states" }, badges.length ? badges : h("span", { class: "faint" }, "no destination"));
}

/** @param {State[]} states */
export const stateProblems = (states) => states.map(({ label, error }) => error && problem(`${label}: ${error}`));
