// Elements are built from nodes and text, never from markup, so users' text stays text.

const handlers = /** @type {const} */ (["onblur", "onchange", "onclick", "oninput", "onkeydown", "onsubmit"]);

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void) | Record<string, string>>} Attributes */

/** @template {HTMLElement | SVGElement} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (typeof value === "object") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  return append(element, children);
}

/** @template {ParentNode} P @param {P} parent @param {Child} child @returns {P} */
function append(parent, child) {
  if (Array.isArray(child)) for (const each of child) append(parent, each);
  else if (child != null && child !== false && child !== "") parent.append(typeof child === "number" ? String(child) : child);
  return parent;
}

/** @template {keyof HTMLElementTagNameMap} Tag @param {Tag} tag @param {Attributes} attributes @param {Child[]} children */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Finds a box that is on the page. @param {string} id */
export const boxOf = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/**
 * Makes an element's children equal to new ones, and changes only what differs. So focus, typed text, a selection, a scroll
 * position and a click under way all outlast a redraw. The new elements may be thrown away: a handler must find its element
 * through its event or boxOf.
 * @param {Element} element @param {Child[]} children
 */
export const patch = (element, ...children) => patchChildren(element, append(document.createDocumentFragment(), children));

/** Siblings with the same identity are paired in order. @param {Node} node */
const identity = (node) =>
  node instanceof Element ? `${node.nodeName} ${node.id || (node.getAttribute("data-key") ?? node.classList[0])}` : node.nodeName;

/** @param {Element} old @param {ParentNode} fresh */
function patchChildren(old, fresh) {
  const unpaired = Map.groupBy(old.childNodes, identity);
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = unpaired.get(identity(node))?.shift();
    if (twin instanceof Text && twin.data !== node.textContent) twin.data = node.textContent ?? "";
    else if (twin instanceof Element) patchElement(/** @type {HTMLElement} */ (twin), /** @type {HTMLElement} */ (node));
    return twin ?? node;
  });
  for (const node of [...unpaired.values()].flat()) {
    // A removal counts as leaving a box, which would enter half of what was being typed.
    if (document.activeElement instanceof HTMLElement && node.contains(document.activeElement)) document.activeElement.onblur = null;
    node.remove();
  }
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

/** @param {HTMLElement} old @param {HTMLElement} fresh */
function patchElement(old, fresh) {
  const value = valueToShow(old, fresh);
  // The visitor sets these two, by opening a list and by resizing a box.
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && !["open", "style"].includes(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of handlers) old[name] = /** @type {any} */ (fresh[name]);
  patchChildren(old, fresh);
  if (value !== null && "value" in old && old.value !== value) old.value = value;
}

/** A box follows the address when that changes, unless the visitor is typing in it. @param {Element} old @param {Element} fresh */
function valueToShow(old, fresh) {
  if (fresh instanceof HTMLSelectElement) return fresh.value;
  if (!(fresh instanceof HTMLInputElement || fresh instanceof HTMLTextAreaElement)) return null;
  const box = /** @type {HTMLInputElement} */ (old);
  const isTyping = box === document.activeElement && box.value !== box.defaultValue;
  return isTyping || box.defaultValue === fresh.defaultValue ? box.value : fresh.defaultValue;
}
