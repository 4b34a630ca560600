// A reply is { text, tokens, note, done }. This file fills one from the API's stream, and draws it.

import { call, element } from "./common.js";

// Most words of any dialogue are somewhat open, so shading starts above that.
const SHADED = 0.45;
const UNSURE = 0.85;

export const blankReply = () => ({ text: "", tokens: null, note: "", done: false });

/** Streams one request into `replies`, calling `changed` as they grow. */
export async function streamInto(replies, request, signal, changed) {
  const response = await call("v1/chat/completions", { ...request, n: replies.length, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection broke before the reply was whole.");
    const events = (unread + value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return changed();
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      for (const choice of chunk.choices) extend(replies[choice.index], choice);
    }
    changed();
  }
}

function extend(reply, choice) {
  reply.text += choice.delta.content ?? "";
  if (!choice.finish_reason) return;
  reply.done = true;
  if (choice.abstained) reply.note = "Declined: too unsure";
  else if (choice.finish_reason === "length") reply.note = "Cut at the length limit";
  if (choice.uncertainty && !choice.abstained) reply.tokens = choice.uncertainty.tokens;
}

/** The reply's text as nodes. A word of several tokens takes the doubt of its least sure one. */
export function shaded({ text, tokens }) {
  if (!tokens) return [text];
  const spelt = tokens.map(({ token }) => token).join("");
  const owners = tokens.flatMap((each) => Array(each.token.length).fill(each));
  let at = spelt.indexOf(text);
  if (at < 0) return [text];
  return text.split(/([\p{L}\p{M}\p{N}'’]+)/u).map((piece, index) => {
    const own = owners.slice(at, (at += piece.length));
    if (index % 2 === 0) return piece;
    const { doubt, total, epistemic } = own.reduce((a, b) => (b.doubt > a.doubt ? b : a));
    const title = `Uncertainty ${total.toFixed(1)} nats, of which ${epistemic.toFixed(2)} from the weights`;
    const word = element("span", { className: doubt > UNSURE ? "word unsure" : "word", title }, piece);
    word.style.setProperty("--amount", Math.max(doubt - SHADED, 0) / (1 - SHADED));
    return word;
  });
}

/** A card to choose, whose `refresh` shows the reply as it now is and leaves the focus alone. */
export function replyCard(reply, checked, onchange) {
  const said = element("span", { className: "said" });
  const note = element("span", { className: "note" });
  const radio = element("input", { type: "radio", name: "reply", checked, onchange });
  const card = element("label", { className: "card" }, radio, said, note);
  card.refresh = () => {
    if (card.ariaBusy === "false") return;
    said.replaceChildren(...shaded(reply));
    note.textContent = reply.note;
    card.ariaBusy = String(!reply.done);
  };
  card.refresh();
  return card;
}
