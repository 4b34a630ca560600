// A reply is { text, doubts, facts, ending, asks, index, html, htmlOf }. This file fills one from the API's stream.
//   doubts  by the place in `text` where a word starts: [doubt, total, epistemic]
//   facts   what the API said of it when its first request finished: `confidence`, `repeat` and so on
//   ending  null while it is being written, and then a key of ENDINGS
//   asks    what was asked for it: one request, and another each time that it was continued
//   index   its place among the first request's replies
//   html    the Markdown of its first `htmlOf` characters, rendered

import { call } from "./common.js";

export const WORD = /([\p{L}\p{M}\p{N}'’]+)/gu;
export const ENDINGS = {
  whole: "",
  declined: "Declined: too unsure",
  restDeclined: "The rest was declined: too unsure",
  cut: "Cut at the length limit",
  stopped: "Stopped",
  broken: "Interrupted by an error",
};

export const blankReplies = (ask) =>
  Array.from({ length: ask.n }, (_, index) => ({ text: "", doubts: {}, ending: null, asks: [ask], index }));

/** Streams one request onto the ends of `replies`, calling `changed` as they grow. */
export async function streamInto(replies, request, signal, changed) {
  const response = await call("v1/chat/completions", { ...request, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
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
  const { from } = reply.asks.at(-1);
  const { confidence, confidence_note, calibrated, threshold, repeat, decoder, dropped_turns } = choice;
  // The answer is in the first part, so a continuation's figures would say less.
  if (!from) reply.facts = { confidence, confidence_note, calibrated, threshold, repeat, decoder, dropped_turns };
  reply.ending = choice.abstained ? "declined" : choice.finish_reason === "length" ? "cut" : "whole";
  if (choice.abstained && from) {
    Object.assign(reply, { text: reply.text.slice(0, from), ending: "restDeclined", html: null, htmlOf: null });
  }
  if (choice.uncertainty && !choice.abstained) addDoubts(reply, choice.uncertainty.tokens);
}

/** For the words of the latest request. A word of several tokens takes the doubt of its least sure one. */
function addDoubts(reply, tokens) {
  const written = reply.text.slice(reply.asks.at(-1).from ?? 0).trimStart();
  const start = tokens.map(({ token }) => token).join("").indexOf(written);
  if (start < 0) return;
  const owners = tokens.flatMap((each) => Array(each.token.length).fill(each)).slice(start);
  for (const { 0: word, index } of written.matchAll(WORD)) {
    const least = owners.slice(index, index + word.length).reduce((a, b) => (b.doubt > a.doubt ? b : a));
    const figures = [least.doubt, least.total, least.epistemic].map((each) => Math.round(each * 100) / 100);
    reply.doubts[reply.text.length - written.length + index] = figures;
  }
}
