// The page is drawn again every few seconds. This keeps the answers that it shows, so that only what has changed is read again.

import { isRefusal } from "./api.js";
import { now } from "./time.js";

/** @template T @typedef {{value?: T, error?: import("./api.js").ApiError}} Outcome */
/** @typedef {{version: string | null, answer: Promise<any>, pending: AbortController | null, since: number, outcome?: Outcome<any>}} Entry */

export class Cache {
  /** @type {Map<string, Entry>} */
  #entries = new Map();
  /** @type {Set<string>} */
  #used = new Set();
  #redraw;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.#redraw = redraw;
  }

  /**
   * Loads an answer, unless it has the one for this version of the data. A lasting refusal is kept like an answer.
   * @template T @param {string} key @param {string} version @param {(signal: AbortSignal) => Promise<T>} load @returns {Promise<T>}
   */
  get(key, version, load) {
    this.#used.add(key);
    const old = this.#entries.get(key);
    if (old && (old.version === version || old.pending)) return old.answer;
    const pending = new AbortController();
    /** @type {Entry} */
    const entry = { version, answer: load(pending.signal), pending, since: now(), outcome: old?.outcome };
    this.#entries.set(key, entry);
    entry.answer.then(
      (value) => Object.assign(entry, { pending: null, outcome: { value } }),
      (error) => {
        entry.pending = null;
        if (isRefusal(error)) entry.outcome = { error };
        if (!isRefusal(error) || error.isTransient) entry.version = null;
      },
    );
    return entry.answer;
  }

  /**
   * Is like get, but does not wait: it returns the latest outcome, which is empty at first. The page is drawn again when the
   * first one comes.
   * @template T @param {string} key @param {string} version @param {(signal: AbortSignal) => Promise<T>} load @returns {Outcome<T>}
   */
  peek(key, version, load) {
    const isNew = !this.#entries.has(key);
    const answer = this.get(key, version, load);
    if (isNew) answer.then(this.#redraw, this.#redraw);
    return this.#entries.get(key)?.outcome ?? {};
  }

  /** Returns since when an outcome has been known to be out of date, or Infinity. */
  get staleSince() {
    return Math.min(...[...this.#entries.values()].filter((entry) => entry.pending && entry.outcome).map((entry) => entry.since));
  }

  /** Drops what has not been asked for since the last sweep. */
  sweep() {
    this.#drop((key) => !this.#used.has(key));
    this.#used.clear();
  }

  cancelPending() {
    this.#drop((_, entry) => entry.pending !== null);
  }

  clear() {
    this.#drop(() => true);
  }

  /** @param {(key: string, entry: Entry) => boolean} goes */
  #drop(goes) {
    for (const [key, entry] of this.#entries) {
      if (!goes(key, entry)) continue;
      entry.pending?.abort();
      this.#entries.delete(key);
    }
  }
}
