// Saves the result of a query as CSV. The server writes it, as it does for the command line.

import { queryCsv } from "./api.js";
import { h } from "./dom.js";
import { problem } from "./parts.js";
import { clock, now } from "./time.js";
import { token } from "./token.js";

/** @type {{request: string, error?: string} | null} The download that is under way, or has failed. */
let latest = null;

/** @param {Page} page @param {string} name of the file @param {Statement} statement */
export function downloadButton({ redraw }, name, statement) {
  const request = JSON.stringify([statement, token()]);
  const mine = latest?.request === request ? latest : null;
  const onclick = async () => {
    if (latest?.request === request && !latest.error) return;
    latest = { request };
    redraw();
    try {
      // Without a byte order mark, Excel does not read the file as UTF-8.
      const href = URL.createObjectURL(new Blob(["\ufeff", await queryCsv(statement)], { type: "text/csv" }));
      h("a", { href, download: `${name}.csv` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      latest = null;
    } catch (error) {
      // It has its time, so that it stays true once the cause has passed.
      latest = { request, error: `The download failed at ${clock(now())}: ${error instanceof Error ? error.message : error}` };
    }
    redraw();
  };
  const button = h("button", { id: "download", type: "button", onclick, "aria-disabled": mine && !mine.error && "true" }, "Download CSV");
  return h("span", { class: "row wide" }, mine?.error && problem(mine.error), button);
}
