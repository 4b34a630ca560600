import { byId, callForJson, DOUBLE_CLICK_MS, element, Outage, recall, remember, RETRY_MS } from "./common.js";
import { amend, draftOf, draftsOf, same, setDraft } from "./drafts.js";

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
let saving = null;
let moving = false;
let retry = null;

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

const fetchTask = (position) => callForJson("api/task", { rater, position });
const unsent = (whose) => whose && draftsOf(whose).find(({ choices }) => Object.keys(choices).length === rows.length);

function mark(row) {
  current = row;
  rows.forEach((each, at) => each.classList.toggle("current", at === current));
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
  byId("jump").replaceChildren(...task.answered.map((done, at) => new Option(`${at + 1}${done ? " ✓" : ""}`, at)));
  byId("jump").value = task.position;
}

function showChoices() {
  const { choices } = draftOf(task) ?? task;
  for (const radio of form.querySelectorAll("[type=radio]")) radio.checked = choices[radio.name] === radio.value;
}

function show(next) {
  task = next;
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
  showChoices();
  for (const row of rows) row.classList.remove("missed");
  byId("back").disabled = task.position === 0;
  byId("next").disabled = task.position === task.total - 1;
  mark(0);
  byId("heading").focus();
  scrollTo(0, 0);
  // The second half of a double tap would land on a pair that nobody has read.
  form.classList.add("fresh");
  setTimeout(() => form.classList.remove("fresh"), DOUBLE_CLICK_MS);
}

async function send(draft) {
  byId("saving").textContent = "Saving…";
  try {
    const { done, answered } = await callForJson("api/answer", draft);
    if (same(draftOf(draft), draft)) setDraft(draft, undefined);
    byId("saving").textContent = "Saved";
    if (!task) return;
    Object.assign(task, { done, answered }, task.position === draft.position && { choices: draft.choices });
    showProgress();
  } catch (error) {
    byId("saving").textContent = "";
    if (error.code === "changed_elsewhere") {
      show(await fetchTask(draft.position));
      setDraft(draft, undefined);
      showChoices();
    }
    throw Object.assign(error, { message: `Not saved. ${error.message}` });
  }
}

/** Resolves once the server has each of the rater's whole answers as it now stands, on whichever pair. */
async function save(whose = task) {
  while (saving || unsent(whose)) await (saving ??= send(unsent(whose)).finally(() => (saving = null)));
}

/** Shows the failure of an action until a later one succeeds, or the server is back. */
async function attempt(action) {
  clearTimeout(retry);
  try {
    await action();
    byId("problem").textContent = "";
  } catch (error) {
    byId("problem").textContent = error.message;
    const again = () => (task ? attempt(() => (unsent(task) ? save() : fetchTask())) : go());
    if (error instanceof Outage) retry = setTimeout(again, RETRY_MS);
  }
}

/** To a position, or else to the first with no answer. The page moves only once every answer is saved. */
async function go(position, historyStep = "pushState") {
  if (moving) return;
  moving = true;
  await attempt(async () => {
    let wanted = task;
    do {
      await save(wanted);
      wanted = await fetchTask(position);
    } while (saving || unsent(wanted));
    remember("rater", rater);
    show(wanted);
    if (history.state?.position !== task.position) history[historyStep]({ position: task.position }, "");
  });
  if (!task) showOnly("welcome");
  moving = false;
}

async function leave() {
  await save();
  remember("rater", (rater = task = null));
  byId("saving").textContent = "";
  byId("welcome").reset();
  showOnly("welcome");
}

function choose({ name, value }) {
  amend(task, { [name]: value });
  showChoices();
  if (!saving) byId("saving").textContent = "";
  if (task.answered[task.position]) attempt(save); // a correction needs no button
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
byId("criteria").onchange = ({ target }) => choose(target);
form.onsubmit = (event) => {
  event.preventDefault();
  const missed = rows.filter((row) => !row.querySelector(":checked"));
  for (const row of missed) row.classList.add("missed");
  if (missed.length) missed[0].querySelector("input").focus();
  else go();
};
byId("back").onclick = () => go(task.position - 1);
byId("next").onclick = () => go(task.position + 1);
byId("go").onclick = () => go(Number(byId("jump").value));
byId("review").onclick = () => go(task.total - 1);
byId("leave").onclick = () => moving || attempt(leave);
document.onkeydown = (event) => {
  const held = event.ctrlKey || event.metaKey || event.altKey || event.repeat;
  if (form.hidden || held || event.target.closest("dialog")) return;
  const inList = event.target === byId("jump");
  const choice = !inList && choiceOf(event);
  if (choice) {
    const row = rows[current];
    choose(row.querySelector(`[value=${choice}]`));
    mark(Math.min(current + 1, rows.length - 1));
    for (const each of [rows[current], row]) each.scrollIntoView({ block: "nearest" });
    byId("heading").focus({ preventScroll: true }); // or Enter would press a button that was clicked before
  } else if (event.key === "Enter" && !event.target.closest("button")) {
    event.preventDefault();
    byId(inList ? "go" : "save").click();
  }
};
onpopstate = ({ state }) => rater && (state ? go(state.position, "replaceState") : byId("leave").click());
onbeforeunload = (event) => {
  if (unsent(task)) event.preventDefault();
};

if (rater) go(history.state?.position, "replaceState");
else showOnly("welcome");
