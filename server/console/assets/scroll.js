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

/** @param {boolean} isOtherView says that an address without a past starts at the top */
export function restoreScroll(isOtherView) {
  // Only an entry of the browser's history that has been shown before has a state.
  const saved = history.state && positions.get(location.hash);
  history.replaceState("shown", "");
  if (!saved && !isOtherView) return;
  for (const [i, element] of scrollers().entries()) element.scrollTo(...(saved?.[i] ?? [0, 0]));
}
