// From the daemon's trees, [tag, attributes, children], to DOM nodes. No text is ever parsed as markup.

const SVG = "http://www.w3.org/2000/svg";
const CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function create(parent, tree) {
  if (typeof tree === "string") return document.createTextNode(tree);
  const drawn = tree[0] === "svg" || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, tree[0]) : document.createElement(tree[0]);
}

function serves(node, tree) {
  if (typeof tree === "string") return node.nodeType === Node.TEXT_NODE;
  const [tag, { id = "", "data-action": action }] = tree;
  return node.localName === tag && node.id === id && node.dataset.action === action;
}

function update(node, tree) {
  if (typeof tree === "string") {
    if (node.data !== tree) node.data = tree;
    return;
  }
  const [tag, attributes, children] = tree;
  for (const name of node.getAttributeNames()) {
    if (!(name in attributes) && name !== "open") node.removeAttribute(name);
  }
  for (const [name, value] of Object.entries(attributes)) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  if (tag === "option") node.selected = "selected" in attributes;
  fill(node, tag === "time" && attributes.datetime ? [CLOCK.format(new Date(attributes.datetime))] : children);
}

/** Make these the children of `parent`. Nodes that still serve are kept, with their focus and what was typed. */
export function fill(parent, trees) {
  let next = parent.firstChild;
  const ids = new Set(trees.map((tree) => typeof tree !== "string" && tree[1].id));
  const drop = () => {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  };
  for (const tree of trees) {
    while (next?.id && !ids.has(next.id)) drop();
    if (next && !next.id && !serves(next, tree)) drop();
    const node = next && serves(next, tree) ? next : parent.insertBefore(create(parent, tree), next);
    next = node.nextSibling;
    update(node, tree);
  }
  while (next) drop();
}
