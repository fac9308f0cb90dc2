const SVG_TAGS = new Set(['svg', 'g', 'rect', 'line', 'title']);

/** Anything falsy is left out, so a child can be written as `condition && element`. */
export type Content = Node | string | false | null | undefined | readonly Content[];

/** An attribute that is `true` is set without a value, and one that is `false` is left out. */
type Attributes = Record<string, string | number | boolean | undefined>;

export function byId<T extends HTMLElement = HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

function flatten(content: Content): (Node | string)[] {
  if (!content) return [];
  return typeof content === 'string' || content instanceof Node
    ? [content]
    : content.flatMap(flatten);
}

/** Builds an element. Text stays text: nothing on this page is ever parsed as markup. */
export function h(tag: string, attributes: Attributes, ...children: Content[]): Element {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) continue;
    element.setAttribute(name, value === true ? '' : String(value));
  }
  element.append(...flatten(children));
  return element;
}

function rowOf(node: Node): string | null {
  return node instanceof Element ? node.getAttribute('data-row') : null;
}

/** An element with `data-row` is only ever reused for the same row, so its focus follows the row. */
function patchChildren(parent: Element, wanted: Element): void {
  const unused = [...parent.childNodes];
  const children = [...wanted.childNodes].map((node) => {
    const index = unused.findIndex(
      (old) => old.nodeName === node.nodeName && rowOf(old) === rowOf(node),
    );
    return index < 0 ? node : patch(unused.splice(index, 1)[0]!, node);
  });
  for (const node of unused) node.remove();
  children.forEach((node, index) => {
    const present = parent.childNodes[index] ?? null;
    if (present !== node) parent.insertBefore(node, present);
  });
}

function patch(node: ChildNode, wanted: ChildNode): ChildNode {
  if (node.isEqualNode(wanted)) return node;
  if (!(node instanceof Element && wanted instanceof Element)) {
    node.nodeValue = wanted.nodeValue;
    return node;
  }
  for (const name of node.getAttributeNames()) {
    // The operator opens a `details` element, so `open` is not ours to remove.
    if (name !== 'open' && !wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) node.setAttribute(name, value);
  patchChildren(node, wanted);
  return node;
}

/** Changes only what differs, so that a refresh disturbs no click, selection or focus. */
export function render(id: string, ...children: Content[]): void {
  const focused = document.activeElement;
  patchChildren(byId(id), h('div', {}, children));
  // An element loses the focus when its row moves.
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** Handles a form in the page, which never submits one to the server. */
export function onSubmit(id: string, handle: (data: FormData) => unknown): void {
  const form = byId<HTMLFormElement>(id);
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    handle(new FormData(form));
  });
}

/** The trimmed values of a form's fields of this name. */
export function textsOf(data: FormData, name: string): string[] {
  return data.getAll(name).map((value) => (value as string).trim());
}
