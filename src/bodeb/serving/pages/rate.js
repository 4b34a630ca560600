import { byId, call, element, Outage, recall, remember } from "./common.js";

const QUESTIONS = {
  diversity: ["Diversity", "Which has more varied words?"],
  fluency: ["Fluency", "Which reads more naturally?"],
  coherence: ["Coherence", "Which fits the conversation?"],
};
const CHOICES = { first: "Reply 1", tie: "Tie", second: "Reply 2" };
const KEYS = { 1: "first", t: "tie", 2: "second" };
const RETRY_MS = 2000;

const form = byId("task");
let rater = recall("rater");
let task = null;
let current = 0;
let saving = null;
let moving = false;
let retry = null;
// Choices that the server does not have yet, by rater, plan and position.
const drafts = recall("drafts") ?? {};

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
const complete = () => Object.keys(choices()).length === rows.length;
const unsaved = () =>
  !form.hidden && complete() && Object.entries(choices()).some(([name, choice]) => task.choices[name] !== choice);
const draftName = () => JSON.stringify([rater, task.plan, task.position]);
const post = async (path, fields) => (await call(path, { rater, ...fields })).json();

function mark(row) {
  current = row;
  rows.forEach((each, at) => each.classList.toggle("current", at === current));
  byId("save").disabled = !complete();
}

function showOnly(view) {
  for (const id of ["welcome", "task", "finished"]) byId(id).hidden = id !== view;
  byId("standing").hidden = view === "welcome";
  byId("who").textContent = view === "welcome" ? "" : rater;
  if (view === "welcome") byId("rater").focus();
}

function showProgress() {
  Object.assign(byId("progress"), { max: task.total, value: task.done });
  byId("count").textContent = `${task.done} of ${task.total}`;
  const options = task.answered.map((done, at) => new Option(`Go to ${at + 1}${done ? " ✓" : ""}`, at));
  byId("jump").replaceChildren(new Option("Go to…", ""), ...options);
}

function show() {
  showProgress();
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
  for (const [name, choice] of Object.entries(drafts[draftName()] ?? task.choices)) form.elements[name].value = choice;
  byId("back").disabled = task.position === 0;
  byId("next").disabled = task.position === task.total - 1;
  mark(0);
  byId("heading").focus();
  scrollTo(0, 0);
}

function setDraft(value) {
  drafts[draftName()] = value;
  remember("drafts", drafts);
}

/** Sends the choices until the server has them as they now stand. Resolves to the task that it offers next. */
async function send() {
  let offered;
  byId("saving").textContent = byId("save").textContent = "Saving…";
  try {
    while (unsaved()) {
      const sent = choices();
      offered = await post("api/answer", { plan: task.plan, position: task.position, choices: sent });
      Object.assign(task, { choices: sent, done: offered.done, answered: offered.answered });
    }
    setDraft(undefined);
    showProgress();
    byId("saving").textContent = "Saved";
    return offered;
  } catch (error) {
    task.choices = {}; // the answer may have arrived all the same, so even the old choices must be sent again
    byId("saving").textContent = "";
    throw Object.assign(error, { message: `Not saved. ${error.message}` });
  } finally {
    byId("save").textContent = "Save and go on";
    saving = null;
  }
}

const save = () => saving ?? (unsaved() ? (saving = send()) : null);

/** Shows the failure of an action until a later one succeeds, or the server is back. */
async function attempt(action) {
  clearTimeout(retry);
  try {
    await action();
    byId("problem").textContent = "";
  } catch (error) {
    byId("problem").textContent = error.message;
    if (error instanceof Outage) retry = setTimeout(attempt, RETRY_MS, () => save() ?? call("health"));
  }
}

/** To a position, or else to the first with no answer. The page moves only once its choices are saved. */
async function go(position) {
  if (moving) return;
  moving = true;
  await attempt(async () => {
    let wanted;
    do {
      const offered = await save();
      wanted = (position === undefined && offered) || (await post("api/task", { position }));
    } while (saving || unsaved());
    task = wanted;
    remember("rater", rater);
    show();
  });
  if (task) byId("jump").value = "";
  else showOnly("welcome");
  moving = false;
}

function chosen(nextRow) {
  mark(nextRow);
  setDraft(choices());
  if (!saving) byId("saving").textContent = "";
  if (task.answered[task.position] && unsaved()) attempt(save); // a correction needs no button
}

/** On a layout with no Latin letters, or with no digits until Shift is held, a key counts by its place. */
function choiceOf({ key, code }) {
  return KEYS[/^[a-z\d]$/i.test(key) ? key.toLowerCase() : code.replace(/^(Key|Digit)/, "").toLowerCase()];
}

byId("welcome").onsubmit = (event) => {
  event.preventDefault();
  rater = byId("rater").value.trim();
  go();
};
byId("criteria").onchange = () => chosen(current);
form.onsubmit = (event) => {
  event.preventDefault();
  go();
};
byId("back").onclick = () => go(task.position - 1);
byId("next").onclick = () => go(task.position + 1);
byId("jump").onchange = ({ target }) => target.value && go(Number(target.value));
byId("review").onclick = () => go(task.total - 1);
byId("leave").onclick = () =>
  moving ||
  attempt(async () => {
    await save();
    remember("rater", (rater = task = null));
    byId("saving").textContent = "";
    byId("welcome").reset();
    showOnly("welcome");
  });
document.onkeydown = (event) => {
  const held = event.ctrlKey || event.metaKey || event.altKey || event.repeat;
  if (form.hidden || held || event.target.closest("dialog, select")) return;
  const choice = choiceOf(event);
  if (choice) {
    const row = rows[current];
    row.querySelector(`[value=${choice}]`).checked = true;
    chosen(Math.min(current + 1, rows.length - 1));
    for (const each of [rows[current], row]) each.scrollIntoView({ block: "nearest" });
    byId("heading").focus({ preventScroll: true }); // or Enter would press a button that was clicked before
  } else if (event.key === "Enter" && !event.target.closest("button")) {
    event.preventDefault();
    byId("save").click();
  }
};
onbeforeunload = (event) => {
  if (unsaved()) event.preventDefault();
};

if (rater) go();
else showOnly("welcome");
