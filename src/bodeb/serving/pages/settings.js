// The chat page's settings, kept over a reload, and the model that the server holds.

import { byId, callForJson, recall, remember } from "./common.js";

const FIELDS = { count: "value", greedy: "checked", shade: "checked", abstain: "checked", persona: "value", seed: "value" };
const SEEDS = 1_000_000; // few enough digits to copy by hand
const [AVOIDED, AVOIDED_LETTERS] = [32, 500];
const settings = byId("settings").elements;
const variety = byId("variety");

export let model = null;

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

export async function connect() {
  [model] = (await callForJson("v1/models")).data;
  document.title = `${model.id} · bodeb`;
  byId("name").textContent = model.id;
  const room = model.context_limit && `${model.context_limit.toLocaleString("en")}-token window`;
  byId("facts").textContent = [model.method, room].filter(Boolean).join(" · ");
  // The operator's threshold is not the user's to switch.
  byId("abstaining").hidden = !model.can_abstain || model.abstain || Boolean(model.min_confidence);
  byId("shading").hidden = model.can_measure_uncertainty === false;
  if (!recall("settings")) variety.value = model.variety || variety.value;
  for (const radio of settings.count) radio.parentElement.hidden = radio.value > model.limits.n;
  settings.count.value = Math.min(settings.count.value, model.limits.n);
  showSettings();
}

/** A seed that was just typed is used as it is. Otherwise Try again takes the next one, and avoids what was shown. */
function nextSeed(tries) {
  const earlier = tries.map(({ replies }) => replies[0].asks[0]);
  const typed = settings.seed.value && settings.seed.validity.valid ? Number(settings.seed.value) : null;
  if (!earlier.length) return { seed: typed ?? Math.floor(Math.random() * SEEDS) };
  if (typed !== null && typed !== earlier.at(-1).seed) {
    return { seed: typed, avoid: earlier.find((ask) => ask.seed === typed)?.avoid };
  }
  const seed = Math.max(...earlier.map((ask) => ask.seed)) + 1;
  if (typed !== null) {
    settings.seed.value = seed;
    saveSettings();
  }
  const shown = tries.flatMap(({ replies }) => replies.map(({ text }) => text.slice(0, AVOIDED_LETTERS)));
  return { seed, avoid: [...new Set(shown.filter(Boolean))].slice(-AVOIDED) };
}

/** What to ask for a turn that has had `tries`: the dial's replies, and perhaps greedy's. */
export function nextAsks(tries) {
  const isOn = (name, control) => (model && !byId(control).hidden && settings[name].checked) || undefined;
  const persona = settings.persona.value.trim();
  const common = { persona, uncertainty: isOn("shade", "shading"), abstain: isOn("abstain", "abstaining") };
  const drawn = { ...common, n: Number(settings.count.value), variety: variety.valueAsNumber, ...nextSeed(tries) };
  return settings.greedy.checked ? [drawn, { ...common, n: 1, variety: 0 }] : [drawn];
}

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
