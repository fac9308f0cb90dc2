const SVG_TAGS = new Set(['svg', 'g', 'rect', 'line', 'title']);

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Builds an element. Text stays text: nothing on this page is ever parsed as markup. */
export function h(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

function patchChildren(parent, wanted) {
  const [old, fresh] = [[...parent.childNodes], [...wanted.childNodes]];
  for (const surplus of old.slice(fresh.length)) surplus.remove();
  fresh.forEach((node, i) => (old[i] ? patch(old[i], node) : parent.append(node)));
}

function patch(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeName !== wanted.nodeName || !node.attributes) return node.replaceWith(wanted);
  for (const name of node.getAttributeNames()) {
    if (name !== 'open' && !wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) node.setAttribute(name, value);
  patchChildren(node, wanted);
}

/** Returns a function that puts the focus back on the same row's button, wherever it is by then. */
export function rememberFocus() {
  const { action, target } = document.activeElement?.dataset ?? {};
  return () => {
    if (!action || document.activeElement?.dataset.target === target) return;
    [...document.querySelectorAll(`[data-action=${action}]`)]
      .find(({ dataset }) => dataset.target === target)
      ?.focus({ preventScroll: true });
  };
}

/** Changes only what differs, so that a refresh disturbs no click, selection or focus. */
export function render(id, ...children) {
  const restoreFocus = rememberFocus();
  patchChildren(byId(id), h('div', {}, children));
  restoreFocus();
}
