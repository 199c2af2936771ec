// Keeps the page current: draws it when the address changes and every few seconds, and says so when it cannot.

import { dimensions, isDown, needsToken } from "./api.js";
import { Cache } from "./cache.js";
import { h, patch } from "./dom.js";
import { content, header, menu } from "./frame.js";
import { empty, problem } from "./parts.js";
import { current, go, link, serverWide } from "./route.js";
import { restoreScroll, saveScroll } from "./scroll.js";
import { signIn } from "./signin.js";
import { clock, now } from "./time.js";
import { followSignOuts, token } from "./token.js";

const [redrawEvery, staleAfter] = [2000, 8000];

const part = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, nav, banner] = [part("main"), part("nav"), part("#banner")];
const cache = new Cache(redraw);

/** @type {{address: string | null, view: string, readAt: number}} What is on the page. */
let shown = { address: null, view: "", readAt: 0 };
/** @type {Definition[]} */
let all = [];
/** @type {AbortController | null} The draw under way. */
let drawing = null;
let [drawsAgain, nextDrawAt, isSignedOut, downSince] = [false, 0, false, 0];

/** Ends after the click that is under way, so that nothing moves from under the pointer. */
let click = Promise.resolve();
addEventListener("pointerdown", () => {
  click = new Promise((resolve) => {
    addEventListener("pointerup", () => setTimeout(resolve), { once: true });
    setTimeout(resolve, 1000);
  });
});

function showBanner() {
  const readAt = shown.readAt && Math.min(shown.readAt, cache.staleSince);
  const isStale = !isSignedOut && main.ariaBusy === "false" && readAt > 0 && now() - readAt > staleAfter;
  const age = readAt > 0 && ` What you see is from ${clock(readAt)}.`;
  document.body.classList.toggle("down", downSince > 0);
  if (downSince) patch(banner, h("p", {}, `The server has not answered since ${clock(downSince)}.`, age, " This page keeps trying."));
  else patch(banner, isStale && h("p", {}, "This view is slow to read.", age));
}

/** Returns what to show in place of a view that has failed, or null to keep what is there. @param {unknown} error @returns {Child} */
function failure(error) {
  isSignedOut = needsToken(error);
  if (isSignedOut) {
    [all, downSince] = [[], 0];
    cache.clear();
    return signIn(token() && error);
  }
  if (!isDown(error)) return problem(error);
  if (shown.address === location.hash && shown.readAt) return null;
  const dimension = all.find(({ name }) => name === current().dimension);
  return [dimension && header(dimension), h("div", { class: "card" }, empty("This view will appear when the server answers"))];
}

/** @param {Child} page @param {number} readAt is 0 if the page holds nothing that was read */
function show(page, readAt) {
  const { dimension, view, query } = current();
  const title = isSignedOut ? "" : [dimension, view, ...query.getAll("key")].filter((each) => each && each !== serverWide).join(" · ");
  patch(nav, !isSignedOut && menu(all));
  patch(main, page);
  if (main.ariaBusy !== "false") restoreScroll(title !== shown.view, shown.address ?? "");
  shown = { address: location.hash, view: title, readAt };
  document.title = title ? `${title} · scd` : "scd";
}

async function draw() {
  drawing?.abort();
  drawing = new AbortController();
  drawsAgain = false;
  const [{ signal }, startedAt] = [drawing, now()];
  let [page, readAt] = /** @type {[Child, number]} */ ([null, startedAt]);
  try {
    all = await dimensions(signal);
    page = await content(all, { query: current().query, signal, cache, redraw });
    signal.throwIfAborted();
    [isSignedOut, downSince] = [false, 0];
    cache.sweep();
  } catch (error) {
    if (signal.aborted) return;
    downSince = isDown(error) ? downSince || startedAt : 0;
    [page, readAt] = [failure(error), 0];
  }
  await click;
  if (signal.aborted) return;
  if (page) show(page, readAt);
  [drawing, main.ariaBusy] = [null, "false"];
  // A view that is slow to read takes a fifth of the time at most.
  nextDrawAt = downSince ? 0 : now() + 4 * (now() - startedAt);
  showBanner();
  if (drawsAgain) setTimeout(redraw, 100);
}

/** Draws the same address again, after the draw under way. */
function redraw() {
  if (drawing) drawsAgain = true;
  else if (!isSignedOut) draw();
}

function navigate() {
  if (shown.address !== null && main.ariaBusy === "false") saveScroll(shown.address);
  main.ariaBusy = "true";
  cache.cancelPending();
  draw();
}

/** Does not wait for the server, which may be down. */
function clearAtOnce() {
  all = [];
  cache.clear();
  show([], 0);
  go(link(""), true);
}

/** Notices a server that has gone or come back, or a revoked token, while no draw does. */
async function probe() {
  const startedAt = now();
  const error = await dimensions().catch((error) => error);
  if (isDown(error)) downSince ||= startedAt;
  else if (downSince || needsToken(error)) {
    downSince = 0;
    cache.cancelPending();
    draw();
  }
}

async function tick() {
  if (isSignedOut) return;
  if (!drawing && !document.hidden && now() >= nextDrawAt) return void draw();
  await probe();
  if (!document.hidden) showBanner();
}

if ("rawJSON" in JSON) {
  addEventListener("hashchange", navigate);
  document.addEventListener("visibilitychange", () => document.hidden || redraw());
  followSignOuts(clearAtOnce);
  navigate();
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, redrawEvery));
    await tick();
  }
} else {
  patch(main, problem("This browser would round large numbers. The console needs a newer one, which has JSON.rawJSON."));
}
