// Calls of the public API. Paths are relative, so a proxy may put the server under a prefix.

import { setClock } from "./time.js";
import { token } from "./token.js";

/** A server that takes longer to list its dimensions counts as down. Status may itself wait for Kafka. */
const [listTimeout, statusTimeout] = [5000, 10_000];

export class ApiError extends Error {
  /** @param {{reason?: string, message: string, position?: number}} body */
  constructor({ reason = "", message, position }, status = 0) {
    super(message);
    this.reason = reason;
    this.position = position;
    /** The same request may succeed in a while. */
    this.isTransient = reason === "unreachable" || status === 429 || status === 503;
  }
}

/** @param {unknown} error */
export const isDown = (error) => error instanceof ApiError && error.reason === "unreachable";

/** @param {unknown} error */
export const needsToken = (error) => error instanceof ApiError && error.reason === "unauthenticated";

/** A refusal concerns one request, and not the whole page. @param {unknown} error @returns {error is ApiError} */
export const isRefusal = (error) => error instanceof ApiError && !isDown(error) && !needsToken(error);

/** @param {Query} query */
export function encode(query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => {
    if (Array.isArray(value)) return value.map((part) => [name, part]); // a key's part may be empty
    return value == null || value === "" || value === false ? [] : [[name, String(value)]];
  });
  return pairs.length ? `?${new URLSearchParams(pairs).toString().replaceAll("%3A", ":")}` : "";
}

/** A number stays text unless a double would print the very same digits. @param {string} text */
const parse = (text) =>
  JSON.parse(text, (_, value, { source }) => (typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value));

/** @typedef {{signal?: AbortSignal, timeout?: number, body?: object, accept?: string}} Call */

/** Returns the whole body of a good answer. @param {string} path @param {Call} options */
async function send(path, { signal, timeout, body, accept = "application/json" }) {
  const bearer = token();
  let response, content;
  try {
    response = await fetch(`v1/${path}`, {
      ...(body && { method: "POST", body: JSON.stringify(body) }),
      signal: AbortSignal.any([...(signal ? [signal] : []), ...(timeout ? [AbortSignal.timeout(timeout)] : [])]),
      headers: { Accept: accept, ...(bearer && { Authorization: `Bearer ${bearer}` }) },
      cache: "no-store",
    });
    content = await response.blob();
  } catch {
    signal?.throwIfAborted();
    throw new ApiError({ reason: "unreachable", message: response ? "The answer was cut off." : "The server does not answer." });
  }
  setClock(Date.parse(response.headers.get("Date") ?? ""));
  if (response.ok) return content;
  const refusal = content.type.includes("json") && JSON.parse(await content.text());
  if (refusal.reason) throw new ApiError(refusal, response.status);
  // The answer is a proxy's.
  const message = `The server answered ${response.status} ${response.statusText}.`;
  throw new ApiError({ reason: response.status >= 500 ? "unreachable" : "", message });
}

/** @param {string} path @param {Call} options @returns {Promise<any>} */
async function call(path, options) {
  const text = await (await send(path, options)).text();
  // A query that fails after its first rows ends in a line of its own.
  const failure = /\n(\{\s*"error".*)\s*$/.exec(text)?.[1];
  if (failure) throw new ApiError(JSON.parse(failure).error);
  return parse(text);
}

/** @param {AbortSignal} [signal] @returns {Promise<Definition[]>} */
export const dimensions = async (signal) => (await call("dimensions", { signal, timeout: listTimeout })).dimensions;

/** @param {string} name @param {AbortSignal} signal @returns {Promise<Definition>} */
export const definition = (name, signal) => call(`dimensions/${encodeURIComponent(name)}`, { signal });

/** Without a name it covers every dimension, and the backup. @param {AbortSignal} signal @returns {Promise<Status>} */
export const status = (signal, name = "", refreshes = 0) =>
  call(`${name && `dimensions/${name}/`}status${encode({ refreshes })}`, { signal, timeout: statusTimeout });

/**
 * @template {keyof Answers} What
 * @param {string} name @param {What} what @param {Query} query @param {AbortSignal} signal @returns {Promise<Answers[What]>}
 */
export const read = (name, what, query, signal) => call(`dimensions/${name}/${what}${encode(query)}`, { signal });

/**
 * Reads again only if the dimension has changed since the last redraw.
 * @template {keyof Answers} What @param {Visit} visit @param {What} what @param {Query} query
 */
export const get = ({ dimension: { name }, cache, version }, what, query = {}) =>
  cache.get(`${name}/${what}${encode(query)}`, version, (signal) => read(name, what, query, signal));

/** Larger dimensions are estimated, so that no page waits for a scan. */
export const sample = 5000;

/** @param {Visit} visit */
export const count = (visit) => get(visit, "count", { sample });

/** @param {Statement} body @param {AbortSignal} signal @returns {Promise<Result>} */
export const runQuery = (body, signal) => call("query", { body, signal });

/** @param {Statement} body */
export const queryCsv = (body) => send("query", { body, accept: "text/csv" });

/** @param {string} dimension @param {string} destination @returns {Promise<{results: {keys: number}[]}>} */
export const sync = (dimension, destination) => call(`dimensions/${dimension}:sync`, { body: { destination } });
