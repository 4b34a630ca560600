// What the page says about replies: where they came from, how sure they are, and what was left out.

import { ENDINGS } from "./stream.js";
import { isOnShow } from "./turns.js";

const DECODERS = { plain: "Plain sampling", paper: "The paper’s decoding" };
const hasConfidence = (facts) => typeof facts?.confidence === "number";
const percent = (share, round = Math.round) => `${round(100 * share)}%`;

/** What makes the reply what it is, apart from the conversation. */
export function origin({ asks: [{ variety, seed, avoid }], facts }) {
  if (seed === undefined) return "Greedy";
  const decoder = (variety && DECODERS[facts?.decoder]) || `Variety ${variety.toFixed(2)}`;
  return `${decoder}${avoid ? " · avoiding earlier tries" : ""} · seed ${seed}`;
}

function confidence({ facts, ending }) {
  if (!hasConfidence(facts)) return "";
  const fellShort = ending === "declined" && facts.confidence < facts.threshold;
  const figure = percent(facts.confidence, fellShort ? Math.floor : Math.round); // or 49.7% would be under 50% as 50%
  const against = fellShort ? `, under the threshold of ${percent(facts.threshold)}` : "";
  return `Confidence ${figure}${facts.calibrated ? "" : " (uncalibrated)"}${against}`;
}

export const standing = (reply) => [ENDINGS[reply.ending], confidence(reply)].filter(Boolean).join(" · ");

/** The lines under a try's cards. */
export function remarks({ replies, unsent = 0 }) {
  const shown = replies.filter((reply) => reply.facts && isOnShow(reply, replies)).map(({ facts }) => facts);
  const lines = shown.map((facts) => {
    if (!hasConfidence(facts)) return facts.confidence_note && `No confidence: ${facts.confidence_note}`;
    const basis = facts.calibrated ? "calibrated on this model’s answers" : "not calibrated for this model, so only a guide";
    return `Confidence is the chance that a reply is right. It is ${basis}.`;
  });
  if (replies.some(({ facts }) => facts?.repeat)) {
    const reason = replies[0].asks[0].variety
      ? "the model has no other answer, as happens when a question has one right answer"
      : "at variety 0 there is no other answer";
    lines.unshift(`Repeats are shown once: ${reason}.`);
  }
  const dropped = unsent + Math.max(0, ...shown.map((facts) => facts.dropped_turns ?? 0));
  const oldest = dropped > 1 ? `${dropped} oldest turns` : "oldest turn";
  if (dropped) lines.push(`The model did not see the ${oldest}: the chat is longer than it has room for.`);
  return [...new Set(lines.filter(Boolean))];
}
