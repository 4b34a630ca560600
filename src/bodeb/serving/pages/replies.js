// Draws a reply. Each view has a `refresh`, which shows the reply as it now is and leaves the focus alone.

import { callForJson, element } from "./common.js";
import { origin, standing } from "./facts.js";
import { ENDINGS, WORD } from "./stream.js";

// Most words of any dialogue are somewhat open, so shading starts above that.
const SHADED = 0.45;
const UNSURE = 0.85;
// One plain line is left alone, or the answer "1984." would be a list.
const MAY_BE_MARKDOWN = /[\n`*]|\]\(/;
const FORMAT_EVERY_MS = 120;

function shadedWord(text, [doubt, total, epistemic]) {
  const title = `Uncertainty ${total.toFixed(1)} nats, of which ${epistemic.toFixed(2)} from the weights`;
  const word = element("span", { className: doubt > UNSURE ? "word unsure" : "word", title }, text);
  word.style.setProperty("--amount", Math.max(doubt - SHADED, 0) / (1 - SHADED));
  return word;
}

/** The words on show are the reply's own in order, less those of its markup, such as a list's numbers. */
function shade(said, { text, doubts }) {
  const words = [...text.matchAll(WORD)];
  const walker = document.createTreeWalker(said, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes) {
    const pieces = node.data.split(WORD).map((piece, at) => {
      const ahead = at % 2 ? words.findIndex(([word]) => word === piece) : -1;
      const figures = doubts[words.splice(0, ahead + 1).at(-1)?.index];
      return figures ? shadedWord(piece, figures) : piece;
    });
    node.replaceWith(...pieces);
  }
}

/** The reply's text. It is plain until the server has rendered its Markdown, and whenever that fails. */
function replyText(reply, changed) {
  const said = element("div", { className: "said", dir: "auto" });
  let formatting = false;
  let drawn = null;
  if (!reply.html) delete reply.htmlOf; // the server may be back

  async function format() {
    formatting = true;
    while (said.isConnected && reply.htmlOf !== reply.text.length) {
      const { text } = reply;
      const rendered = await callForJson("markdown", { text }).catch(() => ({}));
      Object.assign(reply, { html: rendered.html, htmlOf: text.length });
      changed();
      await new Promise((resolve) => setTimeout(resolve, FORMAT_EVERY_MS));
    }
    formatting = false;
  }

  said.refresh = () => {
    if (!formatting && MAY_BE_MARKDOWN.test(reply.text)) format();
    const state = JSON.stringify([reply.html ?? reply.text, reply.ending]);
    if (state === drawn) return;
    drawn = state;
    said.classList.toggle("formatted", Boolean(reply.html));
    // The one place where markup enters a page. The server has escaped the reply's own.
    if (reply.html) said.innerHTML = reply.html;
    else said.textContent = reply.text;
    for (const link of said.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
    shade(said, reply);
  };
  return said;
}

/** A reply that the chat went on from. */
export function replyBubble(reply, { changed, explain }) {
  const said = replyText(reply, changed);
  const { n } = reply.asks[0];
  const facts = [standing(reply), origin(reply), n > 1 && `reply ${reply.index + 1} of ${n}`];
  const footer = element("button", { className: "note facts", onclick: explain }, facts.filter(Boolean).join(" · "));
  said.classList.add("bubble", "bot");
  return Object.assign(element("div", { className: "reply" }, said, footer), { refresh: said.refresh });
}

/** A reply to choose. */
export function replyCard(reply, { changed, choose, resume, isChosen, isIdle, isOnShow }) {
  const said = replyText(reply, changed);
  const note = element("span", { className: "note" });
  const more = element("button", { onclick: resume }, "Continue");
  const footer = element("span", { className: "ending" }, note, more);
  const radio = element("input", { type: "radio", name: "reply", onchange: choose });
  const card = element("label", { className: "card" }, radio, said, footer);
  card.refresh = () => {
    said.refresh();
    const empty = Boolean(reply.ending) && !reply.text.trim();
    note.textContent = empty ? ENDINGS[reply.ending] || "No reply" : standing(reply);
    card.hidden = !isOnShow();
    footer.hidden = !note.textContent;
    more.hidden = empty || !["cut", "stopped", "broken"].includes(reply.ending);
    more.disabled = !isIdle();
    Object.assign(radio, { checked: isChosen(), disabled: empty });
    card.ariaBusy = String(!reply.ending);
  };
  return card;
}
