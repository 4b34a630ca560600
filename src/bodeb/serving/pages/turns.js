// A chat is a list of turns. A turn is { text, tries, shown }: the user's message, each set of replies that it
// has had, and which of them is on show. A try is { replies, chosen, after, unsent }, with greedy's reply last;
// `after` is the try that was on show when it was asked for, and `unsent` counts the old turns left out of its request.

export const shownTry = (turn) => turn.tries[turn.shown];
export const chosenReply = (turn) => shownTry(turn).replies[shownTry(turn).chosen];
const hasText = (reply) => Boolean(reply.text.trim());

/** A repeat is left out, unless nothing else came of its request. */
export function isOnShow(reply, replies) {
  const siblings = replies.filter(({ asks }) => asks[0].seed === reply.asks[0].seed);
  return !reply.facts?.repeat || (reply === siblings[0] && siblings.every(({ facts }) => facts?.repeat));
}

/** Moves the mark off a reply that is not on show, or that ended with no text. */
export function mendMark(tried) {
  const canBeMarked = (reply) => (hasText(reply) || !reply.ending) && isOnShow(reply, tried.replies);
  const other = tried.replies.findIndex(canBeMarked);
  if (!canBeMarked(tried.replies[tried.chosen]) && other >= 0) tried.chosen = other;
}

/** The body of a request for a reply to the last of `turns`. One with `from` continues that much of `text`. */
export function requestBody(turns, { persona, from, ...fields }, text, limits) {
  const spoken = turns.flatMap((turn) => [
    { role: "user", content: turn.text },
    { role: "assistant", content: chosenReply(turn).text },
  ]);
  spoken.pop();
  const system = persona ? [{ role: "system", content: persona }] : [];
  const begun = from ? [{ role: "assistant", content: text.slice(0, from) }] : [];
  const body = () => ({ messages: [...system, ...spoken, ...begun], ...fields });
  // The oldest turns give way to the server's limits. The model's window holds fewer still.
  const tooLarge = () =>
    body().messages.length > limits.messages || new Blob([JSON.stringify(body())]).size > limits.body_bytes - 100;
  while (limits && spoken.length > 1 && tooLarge()) spoken.splice(0, 2);
  return body();
}

/** Gives `ending` to the replies still being written. Returns the last message, if nothing came of it. */
export function settle(turns, ending) {
  const turn = turns.at(-1);
  if (!turn) return "";
  const latest = shownTry(turn);
  const open = latest.replies.filter((reply) => !reply.ending);
  for (const reply of open) reply.ending = ending;
  if (!latest.replies.some(hasText)) {
    turn.tries.pop();
    turn.shown = latest.after;
    return turn.tries.length ? "" : turns.pop().text;
  }
  mendMark(latest);
  // Scraps do not take the place of the replies that were on show. They are a page further on.
  if (open.some(({ asks }) => asks.length === 1) && turn.tries.length > 1) turn.shown = latest.after;
  return "";
}
