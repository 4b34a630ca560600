import { byId, DOUBLE_CLICK_MS, element, Outage, recall, remember, RETRY_MS } from "./common.js";
import { origin, remarks } from "./facts.js";
import { replyBubble, replyCard } from "./replies.js";
import { connect, model, nextAsks } from "./settings.js";
import { blankReplies, streamInto } from "./stream.js";
import { chosenReply, isOnShow, mendMark, requestBody, settle, shownTry } from "./turns.js";

const MARGIN = 16;
const [message, scroller, problem] = ["message", "scroller", "problem"].map(byId);

// `shelved` are the chats that New chat has put aside, oldest first.
let { turns, shelved } = recall("chats") ?? { turns: [], shelved: [] };
let writing = null;
let following = true;
let retry = null;

function save() {
  const kept = remember("chats", { turns, shelved });
  remember("draft", message.value);
  if (!kept && turns.length) problem.textContent ||= "The browser cannot store this chat, so a reload would lose it.";
}

function render() {
  const last = turns.at(-1);
  const bubbles = turns.flatMap((turn, at) => [
    element("p", { className: "said bubble user" }, turn.text),
    ...(turn === last ? [] : [replyBubble(chosenReply(turn), { changed: refresh, explain: () => explain(at) })]),
  ]);
  byId("history").replaceChildren(...bubbles);
  byId("welcome").hidden = Boolean(last);
  byId("offer").hidden = !last;
  byId("undo").hidden = byId("shelf").hidden = !shelved.length;
  const titles = shelved.map((chat, at) => element("button", { onclick: () => reopen(at) }, chat[0].text));
  byId("shelved").replaceChildren(...titles.reverse());
  renderOffer(last);
  following = true;
  refresh();
}

function renderOffer(turn) {
  const shown = turn ? shownTry(turn) : { replies: [] };
  const cards = shown.replies.map((reply, at) =>
    replyCard(reply, {
      changed: refresh,
      choose: () => choose(at),
      resume: () => resume(at),
      isChosen: () => shown.chosen === at,
      isIdle: () => !writing,
      isOnShow: () => isOnShow(reply, shown.replies),
    }),
  );
  const greedy = cards.splice(shown.replies[0]?.asks[0].n);
  byId("drawn-cards").replaceChildren(...cards);
  byId("baseline-cards").replaceChildren(...greedy);
  if (!turn) return;
  byId("baseline").hidden = !greedy.length;
  byId("pager").hidden = turn.tries.length < 2;
  byId("page").textContent = `${turn.shown + 1} of ${turn.tries.length}`;
}

function refresh() {
  const turn = turns.at(-1);
  if (turn) {
    mendMark(shownTry(turn));
    byId("drawn-title").textContent = origin(shownTry(turn).replies[0]);
    byId("remarks").replaceChildren(...remarks(shownTry(turn)).map((line) => element("p", {}, line)));
  }
  for (const view of document.querySelectorAll(".card, .reply")) view.refresh();
  byId("send").hidden = byId("again").disabled = Boolean(writing);
  byId("stop").hidden = !writing;
  byId("earlier").disabled = writing || !turn?.shown;
  byId("later").disabled = writing || turn?.shown === turn?.tries.length - 1;
  if (following) scroller.scrollTop = restingPlace();
}

/** As far down as leaves the marked reply in view; or at its end, if it is taller than the view. */
function restingPlace() {
  const furthest = scroller.scrollHeight - scroller.clientHeight;
  const card = document.querySelector(".card:has(:checked)");
  if (!card) return furthest;
  const end = card.offsetTop + card.offsetHeight + MARGIN - scroller.clientHeight;
  return Math.max(Math.min(card.offsetTop - 2 * MARGIN, furthest), end, 0);
}

function choose(at) {
  shownTry(turns.at(-1)).chosen = at;
  following = Boolean(writing);
  save();
}

/** A server that cannot be reached is tried again, and the banner goes when it answers. */
function report(error) {
  problem.textContent = error.message;
  if (!model) byId("facts").textContent = "Not connected";
  const isBack = () => {
    if (problem.textContent === error.message) problem.textContent = "";
    render();
  };
  clearTimeout(retry);
  const isDown = error instanceof Outage && error.code === undefined; // the server's own refusals have a code
  if (isDown) retry = setTimeout(() => connect().then(isBack, report), RETRY_MS);
}

/** Each of `groups` is the replies that one request fills. */
async function write(groups) {
  const controller = (writing = new AbortController());
  problem.textContent = "";
  clearTimeout(retry);
  save();
  render();
  try {
    if (!model) await connect();
    const body = ([reply]) => requestBody(turns, reply.asks.at(-1), reply.text, model.limits);
    const asked = body(groups[0]).messages.filter(({ role }) => role === "user");
    shownTry(turns.at(-1)).unsent = 2 * (turns.length - asked.length);
    await Promise.all(groups.map((replies) => streamInto(replies, body(replies), controller.signal, refresh)));
    if (groups.flat().every(({ text }) => !text.trim())) throw new Error("The model said nothing.");
    byId("spoken").textContent = chosenReply(turns.at(-1)).text;
  } catch (error) {
    if (writing === controller) report(error);
  }
  if (writing === controller) stop("broken");
}

/** A message that nothing came of returns to the box, and the turn before it is on offer again. */
function stop(ending = "stopped") {
  writing?.abort();
  writing = null;
  if (document.activeElement === byId("stop")) message.focus();
  const onShow = () => turns.length && shownTry(turns.at(-1));
  const before = onShow();
  message.value = [settle(turns, ending), message.value].filter(Boolean).join("\n");
  save();
  if (onShow() === before) refresh();
  else render();
}

function answer() {
  const turn = turns.at(-1);
  const groups = nextAsks(turn.tries).map(blankReplies);
  turn.shown = turn.tries.push({ replies: groups.flat(), chosen: 0, after: turn.shown }) - 1;
  write(groups);
}

function say(text) {
  turns.push({ text, tries: [], shown: 0 });
  answer();
}

function resume(at) {
  choose(at);
  const reply = chosenReply(turns.at(-1));
  const asks = reply.asks.filter(({ from }) => from !== reply.text.length); // less one that came to nothing
  reply.asks = [...asks, { ...asks[0], n: 1, avoid: undefined, from: reply.text.length }];
  reply.ending = null;
  write([[reply]]);
}

function turnPage(step) {
  turns.at(-1).shown += step;
  save();
  render();
}

/** Puts this chat aside for a shelved one, or for a new one. */
function reopen(at) {
  stop();
  const [wanted = []] = shelved.splice(at, 1);
  if (turns.length) shelved.push(turns);
  turns = wanted;
  problem.textContent = "";
  byId("toggle").ariaExpanded = "false";
  save();
  render();
  message.focus();
}

function explain(at) {
  const { asks, text, index } = chosenReply(turns[at]);
  const steps = asks.flatMap((ask) => [
    element("p", { className: "note" }, ask.from ? "It was continued by this request." : `It is choice ${index} of this request to /v1/chat/completions.`),
    element("pre", {}, JSON.stringify(requestBody(turns.slice(0, at + 1), ask, text, model?.limits), null, 2)),
  ]);
  byId("requests").replaceChildren(...steps);
  byId("repeat").showModal();
}

/** Send and Stop share a place, where the second half of a double click would undo the first. */
function holdBack(button) {
  button.disabled = true;
  setTimeout(() => (button.disabled = false), DOUBLE_CLICK_MS);
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = message.value.trim();
  if (writing || !text) return;
  if (event.submitter) holdBack(byId("stop"));
  message.value = "";
  say(text);
};
byId("stop").onclick = () => {
  holdBack(byId("send"));
  stop();
};
message.oninput = () => remember("draft", message.value);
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
byId("again").onclick = answer;
byId("earlier").onclick = () => turnPage(-1);
byId("later").onclick = () => turnPage(1);
byId("explain").onclick = () => explain(turns.length - 1);
byId("reset").onclick = () => reopen(Infinity);
byId("undo").onclick = () => reopen(-1);
document.onkeydown = (event) => {
  if (event.key === "Escape" && !event.isComposing && !document.querySelector("dialog[open]")) stop();
};
scroller.onscroll = () => {
  following = Math.abs(scroller.scrollTop - restingPlace()) < 2 * MARGIN;
};
new ResizeObserver(refresh).observe(scroller);
document.onvisibilitychange = save;
onpagehide = onbeforeunload = () => stop(); // or the stream that leaving cuts would be kept as an error

message.value = recall("draft") ?? "";
stop(); // the page may have been left while a reply was being written
render();
connect().catch(report);
