// How a source that feeds a dimension stands.

import { h } from "./dom.js";
import { advice, badge, card, problem, since, stat, stateBadge } from "./parts.js";
import { link } from "./route.js";
import { duration } from "./time.js";
import { bytes, counted, number } from "./values.js";

/** @param {SourceStatus} s */
export function sourceCard(s) {
  const letters = s.dead_letter_dimension
    ? h("a", { href: link(s.dead_letter_dimension, "rows") }, s.dead_letter_dimension)
    : s.dead_letter_topic;
  const figures = h(
    "dl",
    { class: "stats" },
    s.lag !== undefined && stat("Behind", counted(s.lag, "message")),
    s.lag_seconds !== undefined && stat("Behind", duration(s.lag_seconds)),
    s.held_log_bytes !== undefined && stat("Log held", bytes(s.held_log_bytes), "by the database"),
    s.last_run && stat("Last run", since(s.last_run.started_at), s.last_run.error ? "failed" : counted(s.last_run.rows, "row")),
    s.next_run_at && stat("Next run", since(s.next_run_at)),
    stat("Applied", number(s.applied), "since the start"),
    letters && stat("Dead letters", number(s.dead_letters), ["in ", letters]),
  );
  return card(
    h("span", { class: "row wide" }, `Source ${s.name}`, stateBadge(s.state)),
    badge(`${s.kind} to ${s.dimension}`),
    s.error && problem(s.error),
    advice(s.advice),
    s.last_dead_letter && h("p", { class: "past-problem" }, "Last dead letter: ", s.last_dead_letter),
    figures,
  );
}
