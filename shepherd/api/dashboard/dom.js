// Builds and updates the page. A string always becomes a text node or an attribute, and never markup.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onkeydown", "onpointermove", "onpointerleave", "onblur"];

export const h = (tag, ...rest) => build((name) => document.createElement(name), tag, rest);
export const svg = (tag, ...rest) => build((name) => document.createElementNS(SVG, name), tag, rest);

/** `tag` may carry classes, as in "a.button". A plain object before the children gives the attributes. */
function build(create, tag, children) {
  const [name, ...classes] = tag.split(".");
  const element = create(name);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (key === "class") classes.push(value);
    else if (key === "style") for (const rule of Object.entries(value)) element.style.setProperty(...rule);
    else if (key.startsWith("on")) element[key] = value;
    else element.setAttribute(key === "key" ? "data-key" : key, value === true ? "" : value);
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const node of nodes(children)) element.append(node);
  return element;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

/**
 * Make `parent` look as if it held `children`, while keeping the nodes that it has. So focus, selection and
 * scroll positions outlast a live update. A child with a `key` only ever stands for the same thing.
 */
export function show(parent, ...children) {
  const wanted = nodes(children);
  const spare = Map.groupBy(parent.childNodes, identity);
  const kept = wanted.map((node) => spare.get(identity(node))?.shift());
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  wanted.forEach((fresh, index) => {
    const node = kept[index] ? update(kept[index], fresh) : fresh;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  for (const name of node.getAttributeNames()) {
    const byUser = name === "open"; // A <details> stays as it was left.
    if (!fresh.hasAttribute(name) && !byUser) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) === value) continue;
    if (name === "style") node.style.cssText = value; // The security policy forbids the attribute.
    else node.setAttribute(name, value);
  }
  for (const handler of HANDLERS) node[handler] = fresh[handler];
  show(node, [...fresh.childNodes]);
  return node;
}
