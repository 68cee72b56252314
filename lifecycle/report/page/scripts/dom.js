// Building elements. Text only ever becomes text nodes and attribute values, never markup.

const LONGEST_TEXT = 20000;
// Control and direction characters would let a device's text hide or reorder what is around it.
const INVISIBLE = /[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const countOf = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const clip = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);
const unique = (items) => [...new Set(items)];
const byName = new Intl.Collator("en", { numeric: true }).compare;

function visible(value) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return clip(String(value), LONGEST_TEXT).replace(INVISIBLE, escape);
}

function brief(texts, most = 4) {
  const shown = texts.slice(0, most).map((text) => clip(text, 60));
  return shown.join(", ") + (texts.length > most ? ` and ${number(texts.length - most)} more` : "");
}

// A Map, because a name from a device may be `__proto__`.
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

function nodesOf(children) {
  const present = [children].flat(Infinity).filter(isPresent);
  return present.map((child) => (child instanceof Node ? child : visible(child)));
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(children));
  return element;
}

const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const quiet = (...children) => el("span", { class: "quiet" }, children);
const heading = (title, ...aside) => el("div", { class: "heading" }, el("h2", {}, title), quiet(aside));

function table(key, columns, rows) {
  const head = el(
    "thead",
    {},
    el(
      "tr",
      {},
      columns.map((column) => el("th", { scope: "col" }, column)),
    ),
  );
  return el("div", { class: "scroller", "data-key": `table ${key}` }, el("table", {}, head, el("tbody", {}, rows)));
}

const row = (attributes, ...cells) =>
  el(
    "tr",
    attributes,
    cells.map((cell) => el("td", {}, cell)),
  );

const drawnFrom = new Map();

// Draws a part again only if its inputs changed. Focus and scroll go to the new element with the same `data-key`.
function draw(id, inputs, build) {
  const signature = JSON.stringify(inputs);
  if (drawnFrom.get(id) === signature) return;
  const part = byId(id);
  const focused = part.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  const scrolled = new Map([...part.querySelectorAll(".scroller")].map((child) => [child.dataset.key, child.scrollLeft]));
  part.replaceChildren(...nodesOf(build()));
  part.hidden = !part.hasChildNodes();
  drawnFrom.set(id, signature);
  for (const child of part.querySelectorAll("[data-key]")) {
    if (scrolled.get(child.dataset.key)) child.scrollLeft = scrolled.get(child.dataset.key);
    if (child.dataset.key === focused) child.focus({ preventScroll: true });
  }
}

// A thousand cells are one tab stop. Left and right move by a cell, up and down by a `data-group`.
function withArrowKeys(container) {
  const cells = [...container.querySelectorAll("[data-cell]")];
  const groups = [...container.querySelectorAll("[data-group]")];
  let stop = cells[0];
  stop?.setAttribute("tabindex", 0);
  for (const cell of cells) {
    // On each cell, as a listener for focus on the SVG itself would make that a tab stop.
    cell.addEventListener("focus", () => {
      stop.setAttribute("tabindex", -1);
      (stop = cell).setAttribute("tabindex", 0);
    });
  }
  container.addEventListener("keydown", (event) => {
    const index = cells.indexOf(event.target);
    if (index < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const group = groups.indexOf(event.target.closest("[data-group]"));
    const firstOf = (group) => group?.querySelector("[data-cell]");
    const moves = new Map([
      ["ArrowLeft", cells[index - 1]],
      ["ArrowRight", cells[index + 1]],
      ["ArrowUp", firstOf(groups[group - 1])],
      ["ArrowDown", firstOf(groups[group + 1])],
      ["Home", cells[0]],
      ["End", cells.at(-1)],
    ]);
    if (moves.has(event.key)) moves.get(event.key)?.focus();
    else if (event.key === "Enter" || event.key === " ") event.target.dispatchEvent(new MouseEvent("click"));
    else return;
    event.preventDefault();
  });
  return container;
}
