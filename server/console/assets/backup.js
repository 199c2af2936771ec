// How the continuous backup stands.

import { h } from "./dom.js";
import { advice, card, code, problem, since, stat, stateBadge } from "./parts.js";
import { duration } from "./time.js";
import { bytes } from "./values.js";

/** @param {Backup | undefined} s */
export const backupCard = (s) =>
  s &&
  card(
    h("span", { class: "row" }, "Backup", stateBadge(s.state)),
    h("span", { class: "faint prose" }, code(s.target)),
    s.error && problem(s.error),
    advice(s.advice),
    h(
      "dl",
      { class: "stats" },
      stat("Lag", duration(s.lag_seconds), `target ${duration(s.target_lag_seconds)}`),
      stat("Last base", since(s.base_at), s.writing_base && "writing a new one"),
      stat("Shipped", bytes(s.shipped_bytes), "since the start"),
    ),
  );
