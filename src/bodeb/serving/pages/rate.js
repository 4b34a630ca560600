import { byId, call, element, recall, remember } from "./common.js";

const QUESTIONS = {
  diversity: ["Diversity", "Which has more varied words?"],
  fluency: ["Fluency", "Which reads more naturally?"],
  coherence: ["Coherence", "Which fits the conversation?"],
};
const CHOICES = { first: "Reply 1", tie: "Tie", second: "Reply 2" };
const KEYS = { 1: "first", t: "tie", 2: "second" };

const form = byId("task");
let rater = recall("rater");
let task = null;
let current = 0;
let waiting = false;

const rows = Object.entries(QUESTIONS).map(([name, [title, question]], at) => {
  const options = Object.entries(CHOICES).map(([value, label]) =>
    element("label", {}, element("input", { type: "radio", name, value }), label),
  );
  const row = element(
    "div",
    { className: "criterion", role: "radiogroup", ariaLabel: `${title}. ${question}` },
    element("p", {}, element("b", {}, title), element("span", { className: "note" }, question)),
    element("div", { className: "segments" }, ...options),
  );
  row.addEventListener("focusin", () => mark(at));
  return row;
});
byId("criteria").append(...rows);

const choices = () => Object.fromEntries(new FormData(form));

function mark(row) {
  current = row;
  rows.forEach((each, at) => each.classList.toggle("current", at === current));
  byId("save").disabled = Object.keys(choices()).length < rows.length;
}

function showOnly(view) {
  for (const id of ["welcome", "task", "finished"]) byId(id).hidden = id !== view;
  byId("standing").hidden = view === "welcome";
  if (view === "welcome") byId("rater").focus();
}

function show() {
  Object.assign(byId("progress"), { max: task.total, value: task.done });
  byId("count").textContent = `${task.done} of ${task.total}`;
  showOnly(task.position === null ? "finished" : "task");
  if (task.position === null) {
    byId("thanks").textContent = `Thank you, ${rater}`;
    return byId("thanks").focus();
  }
  byId("heading").textContent = `Conversation ${task.position + 1}`;
  byId("persona").textContent = task.persona ? `The one replying was told: ${task.persona}` : "";
  const side = (at) => ((task.context.length - at) % 2 ? "user" : "bot");
  byId("context").replaceChildren(
    ...task.context.map((turn, at) => element("p", { className: `said bubble ${side(at)}` }, turn)),
  );
  byId("window").scrollTop = 0;
  byId("earlier").hidden = byId("window").scrollHeight <= byId("window").clientHeight;
  [byId("first").textContent, byId("second").textContent] = task.replies;
  form.reset();
  for (const [name, choice] of Object.entries(task.choices)) form.elements[name].value = choice;
  byId("back").disabled = task.position === 0;
  mark(0);
  byId("heading").focus();
  scrollTo(0, 0);
}

/** The page moves on only when the server has answered, so a rater never takes a lost answer for a saved one. */
async function go(path, fields, failure = "") {
  if (waiting) return;
  waiting = true;
  try {
    task = await (await call(path, { rater, ...fields })).json();
    remember("rater", rater);
    byId("problem").textContent = "";
    show();
  } catch (error) {
    byId("problem").textContent = failure + error.message;
    if (!task) showOnly("welcome");
    byId("problem").scrollIntoView({ block: "nearest" });
  }
  waiting = false;
}

byId("welcome").onsubmit = (event) => {
  event.preventDefault();
  rater = byId("rater").value.trim();
  go("api/task");
};
form.onchange = () => mark(current);
form.onsubmit = (event) => {
  event.preventDefault();
  go("api/answer", { plan: task.plan, position: task.position, choices: choices() }, "Not saved. ");
};
byId("back").onclick = () => go("api/task", { position: task.position - 1 });
byId("review").onclick = () => go("api/task", { position: task.total - 1 });
byId("leave").onclick = () => {
  remember("rater", (rater = task = null));
  byId("welcome").reset();
  showOnly("welcome");
};
document.onkeydown = (event) => {
  const held = event.ctrlKey || event.metaKey || event.altKey || event.repeat;
  if (form.hidden || waiting || held || event.target.closest("dialog")) return;
  const choice = KEYS[event.key.toLowerCase()];
  if (choice) {
    rows[current].querySelector(`[value=${choice}]`).checked = true;
    mark(Math.min(current + 1, rows.length - 1));
    byId("heading").focus({ preventScroll: true }); // or Enter would press a button that was clicked before
  } else if (event.key === "Enter" && !event.target.closest("button")) {
    event.preventDefault();
    byId("save").click();
  }
};

if (rater) go("api/task");
else showOnly("welcome");
