"use strict";
// The side-by-side list. Users' text goes into text nodes only, never into markup.
const data = JSON.parse(document.getElementById("data").textContent);
const [search, order, count, shown, list, more] = ["search", "order", "count", "shown", "list", "more"].map(
  (id) => document.getElementById(id),
);
const PAGE = 20;
const TURNS_IN_VIEW = 2;
const visible = new Set(data.systems.filter((system) => !system.control));
let matches = [];
let pattern = null;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function dot(colour) {
  const node = element("span", "dot");
  node.style.background = colour;
  return node;
}

function marked(tag, className, text) {
  // Splitting on a capturing pattern leaves the matches at the odd positions.
  const pieces = (pattern ? text.split(pattern) : [text]).map((piece, at) =>
    at % 2 ? element("mark", "", piece) : piece,
  );
  const node = element(tag, className, ...pieces.filter(Boolean));
  node.dir = "auto";
  return node;
}

function answer(name, colour, text, coherence) {
  const score = element("span", "score", coherence?.toFixed(2) ?? "");
  score.title = "Coherence";
  return element("div", "answer", element("span", "who", dot(colour), name), marked("span", "text", text), score);
}

function card(row) {
  const turns = data.contexts[row].map((turn) => marked("p", "turn", turn));
  const earlier = turns.splice(0, Math.max(turns.length - TURNS_IN_VIEW, 0));
  if (earlier.length) {
    const label = `${earlier.length} earlier ${earlier.length > 1 ? "turns" : "turn"}`;
    const details = element("details", "", element("summary", "", label), ...earlier);
    details.open = Boolean(details.querySelector("mark"));
    turns.unshift(details);
  }
  const answers = [
    ...data.systems.filter((s) => visible.has(s)).map((s) => answer(s.name, s.colour, s.replies[row], s.coherence[row])),
    ...data.references[row].map((text) => answer("reference", "transparent", text)),
  ];
  return element("article", "", element("div", "context", ...turns), element("div", "", ...answers));
}

function showMore() {
  const start = list.childElementCount;
  list.append(...matches.slice(start, start + PAGE).map(card));
  more.hidden = list.childElementCount === matches.length;
}

function rank(row) {
  const scores = [...visible].map((system) => system.coherence[row]).filter((score) => score != null);
  if (order.value === "file" || !scores.length) return row + 2;
  return order.value === "gap" ? Math.min(...scores) - Math.max(...scores) : Math.min(...scores);
}

function update() {
  const query = search.value.trim();
  pattern = query ? new RegExp(`(${query.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")})`, "i") : null;
  const texts = (row) => [...data.contexts[row], ...data.references[row], ...[...visible].map((s) => s.replies[row])];
  matches = [...data.contexts.keys()].filter((row) => !pattern || texts(row).some((text) => pattern.test(text)));
  const ranks = new Map(matches.map((row) => [row, rank(row)]));
  matches.sort((a, b) => ranks.get(a) - ranks.get(b));
  count.textContent = `${matches.length.toLocaleString("en")} of ${data.contexts.length.toLocaleString("en")} contexts`;
  list.replaceChildren();
  showMore();
}

for (const system of data.systems) {
  const box = Object.assign(element("input", ""), { type: "checkbox", checked: visible.has(system) });
  box.style.accentColor = system.colour;
  box.addEventListener("change", () => {
    if (box.checked) visible.add(system);
    else visible.delete(system);
    update();
  });
  shown.append(element("label", "", box, system.name));
}
search.addEventListener("input", update);
order.addEventListener("change", update);
more.addEventListener("click", showMore);
update();
