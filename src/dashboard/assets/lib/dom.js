// Builds elements, and updates them in place. A string only ever becomes a text node or an attribute's value.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === false || child === null || child === undefined) return [];
  return [child instanceof Node ? child : new Text(String(child))];
}

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces what `parent` holds.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function replace(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

/**
 * Makes what `parent` holds look like `children`, keeping the nodes that are there, and so the focus and the selection.
 * Nodes pair up by `data-key`, or else by position. The only handler that is carried over is `onclick`.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const focused = document.activeElement;
  const hadFocus = parent.contains(focused);
  merge(parent, nodes(children));
  if (!hadFocus || !(focused instanceof HTMLElement) || document.activeElement === focused) return;
  // A node that changes place loses the focus. If it is gone, the keyboard carries on from close by.
  const heir = focused.isConnected ? focused : parent.closest("[tabindex]");
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * @param {Node} node
 * @param {number} position
 */
function identity(node, position) {
  const key = node instanceof Element ? node.getAttribute("data-key") : null;
  return key === null ? `${node.nodeName} ${position}` : `${node.nodeName}=${key}`;
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function merge(parent, wanted) {
  const present = new Map([...parent.childNodes].map((node, position) => [identity(node, position), node]));
  const kept = wanted.map((node, position) => {
    const key = identity(node, position);
    const old = present.get(key);
    present.delete(key);
    if (old) copy(node, old);
    return old ?? node;
  });
  const keeping = new Set(kept);
  for (const node of [...parent.childNodes]) if (!keeping.has(node)) node.remove();
  kept.forEach((node, position) => {
    const there = parent.childNodes[position] ?? null;
    if (there !== node) parent.insertBefore(node, there);
  });
}

/**
 * @param {Node} from
 * @param {Node} to
 */
function copy(from, to) {
  if (!(from instanceof Element && to instanceof Element)) {
    if (to.nodeValue !== from.nodeValue) to.nodeValue = from.nodeValue;
    return;
  }
  for (const name of to.getAttributeNames()) if (!from.hasAttribute(name)) to.removeAttribute(name);
  for (const { name, value } of from.attributes) if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  Reflect.set(to, "onclick", Reflect.get(from, "onclick"));
  merge(to, [...from.childNodes]);
}
