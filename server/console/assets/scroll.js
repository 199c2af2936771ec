// Back and Forward return to where the page and its tables were scrolled. The browser cannot do it: the view comes later.

history.scrollRestoration = "manual";

const scrollers = () => [document.documentElement, ...document.querySelectorAll("main :is(.scroll, .lanes)")];

/** @type {Map<string, [number, number][]>} by address */
const positions = new Map();

/** @param {string} address of the view that is on the page */
export function saveScroll(address) {
  positions.set(
    address,
    scrollers().map((element) => [element.scrollLeft, element.scrollTop]),
  );
}

/** @param {string} address */
const orderAndFilters = (address) => String(address.match(/(?<=[?&])(sort|descending|search|where\.[^=]*)=[^&]*/g)?.sort());

/** An address without a past starts at the top, if it shows another view or another list. @param {boolean} isOtherView @param {string} before */
export function restoreScroll(isOtherView, before) {
  // Only an entry of the browser's history that has been shown before has a state.
  const saved = history.state ? positions.get(location.hash) : undefined;
  history.replaceState("shown", "");
  if (saved || isOtherView) for (const [i, element] of scrollers().entries()) element.scrollTo(...(saved?.[i] ?? [0, 0]));
  else if (orderAndFilters(before) !== orderAndFilters(location.hash)) document.querySelector("main .scroll")?.scrollTo({ top: 0 });
}
