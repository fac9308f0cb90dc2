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

/** Changes only what differs, so that a refresh disturbs no click, selection or focus. */
export function render(id, ...children) {
  const parent = byId(id);
  const { action, target } = parent.contains(document.activeElement)
    ? document.activeElement.dataset
    : {};
  patchChildren(parent, h('div', {}, children));
  if (!action) return;
  // Focus follows its row when the order changes.
  [...parent.querySelectorAll('[data-action]')]
    .find(({ dataset }) => dataset.action === action && dataset.target === target)
    ?.focus({ preventScroll: true });
}
