import { byId, call, element, recall, remember } from "./common.js";
import { blankReply, replyCard, shaded, streamInto } from "./replies.js";

const settings = byId("settings").elements;
const [message, variety, scroller] = ["message", "variety", "scroller"].map(byId);
const FIELDS = { count: "value", greedy: "checked", shade: "checked", abstain: "checked", persona: "value", seed: "value" };

// `turns` alternate from the user's. `offer` holds the replies to the last of them, until the user goes on.
let { turns, offer } = recall("chat") ?? { turns: [], offer: null };
let model = null;
let writing = null;

const offered = () => [...offer.drawn, ...offer.greedy];
const save = () => remember("chat", { turns, offer: writing ? null : offer });

function render() {
  byId("welcome").hidden = turns.length > 0;
  byId("history").replaceChildren(
    ...turns.map((turn, at) => element("p", { className: `said bubble ${at % 2 ? "bot" : "user"}` }, ...shaded(turn))),
  );
  byId("offer").hidden = !offer;
  if (offer) {
    const cards = offered().map((reply, at) => replyCard(reply, at === offer.chosen, () => choose(at)));
    byId("drawn-title").textContent = `Variety ${offer.variety.toFixed(2)}`;
    byId("drawn-cards").replaceChildren(...cards.slice(0, offer.drawn.length));
    byId("baseline-cards").replaceChildren(...cards.slice(offer.drawn.length));
    byId("baseline").hidden = !offer.greedy.length;
  }
  scroller.scrollTop = scroller.scrollHeight;
}

function refresh() {
  const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  for (const card of document.querySelectorAll(".card")) card.refresh();
  if (following) scroller.scrollTop = scroller.scrollHeight;
}

function choose(at) {
  offer.chosen = at;
  save();
}

function setWriting(controller) {
  writing = controller;
  if (!writing && document.activeElement === byId("stop")) message.focus();
  byId("send").hidden = Boolean(writing);
  byId("stop").hidden = !writing;
  save();
}

/** The newest turns that the server's limits admit. The model's window holds fewer still. */
function messages() {
  const all = turns.map(({ text }, at) => ({ role: at % 2 ? "assistant" : "user", content: text }));
  const persona = settings.persona.value.trim();
  const system = persona ? [{ role: "system", content: persona }] : [];
  const fits = (some) =>
    some.length <= model.limits.messages && new Blob([JSON.stringify(some)]).size < model.limits.body_bytes - 200;
  while (all.length > 1 && !fits([...system, ...all])) all.splice(0, 2);
  return [...system, ...all];
}

async function answer(attempt) {
  const earlier = attempt && !writing ? offer : null;
  writing?.abort();
  const controller = new AbortController();
  const drawn = Array.from({ length: Number(settings.count.value) }, blankReply);
  const greedy = settings.greedy.checked ? [blankReply()] : [];
  offer = { drawn, greedy, chosen: 0, attempt, variety: variety.valueAsNumber };
  byId("problem").textContent = "";
  setWriting(controller);
  render();
  try {
    if (!model) await connect();
    const pinned = settings.seed.value && settings.seed.validity.valid;
    const seed = pinned ? Number(settings.seed.value) + attempt : Math.floor(Math.random() * 2 ** 31);
    const common = { messages: messages(), uncertainty: settings.shade.checked };
    const abstain = model.can_abstain && settings.abstain.checked;
    const ask = (replies, own) => streamInto(replies, { ...common, ...own }, controller.signal, refresh);
    await Promise.all([
      ask(drawn, { variety: offer.variety, seed, abstain }),
      greedy.length && ask(greedy, { variety: 0, abstain: false }),
    ]);
    byId("spoken").textContent = drawn[0].text;
  } catch (error) {
    if (!controller.signal.aborted) byId("problem").textContent = error.message;
    controller.abort();
  }
  if (writing !== controller) return;
  for (const reply of offered()) if (!reply.done) Object.assign(reply, { done: true, note: "Stopped" });
  setWriting(null);
  if (offered().some(({ text }) => text)) return refresh();
  if (earlier) offer = earlier;
  else takeBack();
  save();
  render();
}

/** Nothing came of the last message, so it returns to the box, to be sent again or changed. */
function takeBack() {
  message.value = [turns.pop().text, message.value].filter(Boolean).join("\n");
  const last = turns.pop();
  offer = last ? { drawn: [last], greedy: [], chosen: 0, attempt: 0, variety: last.variety } : null;
}

function say(text) {
  if (writing || !text) return;
  if (offer) turns.push({ ...offered()[offer.chosen], variety: offer.variety });
  turns.push({ text });
  message.value = "";
  answer(0);
}

function showSettings() {
  const level = variety.valueAsNumber;
  const word = level === 0 ? "greedy" : level < 0.35 ? "steady" : level <= 0.65 ? "varied" : "bold";
  variety.ariaValueText = byId("reading").textContent = `${level.toFixed(2)} · ${word}`;
  document.body.classList.toggle("unshaded", !settings.shade.checked);
}

function saveSettings() {
  const values = Object.entries(FIELDS).map(([name, property]) => [name, settings[name][property]]);
  remember("settings", { ...Object.fromEntries(values), variety: variety.value });
  showSettings();
}

async function connect() {
  [model] = (await (await call("v1/models")).json()).data;
  document.title = `${model.id} · bodeb`;
  byId("name").textContent = model.id;
  byId("facts").textContent = `${model.method} · ${model.context_limit.toLocaleString("en")}-token window`;
  byId("abstaining").hidden = !model.can_abstain;
  if (!recall("settings")) {
    variety.value = model.variety || variety.value;
    settings.abstain.checked = model.abstain;
  }
  for (const radio of settings.count) radio.parentElement.hidden = radio.value > model.limits.n;
  settings.count.value = Math.min(settings.count.value, model.limits.n);
  showSettings();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  say(message.value.trim());
};
message.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
for (const opener of byId("openers").children) {
  opener.onclick = () => {
    say(opener.textContent);
    message.focus();
  };
}
byId("again").onclick = () => answer(offer.attempt + 1);
byId("stop").onclick = () => writing?.abort();
document.onkeydown = (event) => {
  if (event.key === "Escape") writing?.abort();
};
byId("reset").onclick = () => {
  writing?.abort();
  [turns, offer] = [[], null];
  byId("problem").textContent = "";
  setWriting(null);
  render();
  message.focus();
};
byId("toggle").onclick = ({ target }) => {
  target.ariaExpanded = String(target.ariaExpanded === "false");
};
byId("settings").onsubmit = (event) => event.preventDefault();
byId("settings").oninput = variety.oninput = saveSettings;
settings.seed.onchange = () => settings.seed.reportValidity();

const saved = recall("settings");
if (saved) {
  for (const [name, property] of Object.entries(FIELDS)) settings[name][property] = saved[name];
  variety.value = saved.variety;
}
showSettings();
if (turns.length && !offer) takeBack(); // the page was left while a reply was being written
render();
connect().catch((error) => {
  byId("facts").textContent = "Not connected";
  byId("problem").textContent = error.message;
});
