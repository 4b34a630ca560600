// Choices that the server does not have yet. They outlive the tab, and all the browser's tabs share them.
// A draft is the body of a request to api/answer: { rater, plan, position, choices, replaces }.

import { recall, remember } from "./common.js";

let kept = {}; // all that there is, where the browser refuses storage

const all = () => recall("drafts", "localStorage") ?? kept;
const nameOf = ({ rater, plan, position }) => JSON.stringify([rater, plan, position]);

export const draftOf = (task) => all()[nameOf(task)];
export const draftsOf = ({ rater, plan }) =>
  Object.values(all()).filter((draft) => draft?.rater === rater && draft.plan === plan);
export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export function setDraft(task, draft) {
  kept = { ...all(), [nameOf(task)]: draft };
  remember("drafts", kept, "localStorage");
}

/** Any of a draft's earlier states may have reached the server unacknowledged, so it replaces them all. */
export function amend(task, change) {
  const { rater, plan, position, choices, replaces = [] } = draftOf(task) ?? task;
  const earlier = [...replaces.filter((each) => !same(each, choices)), choices];
  setDraft(task, { rater, plan, position, choices: { ...choices, ...change }, replaces: earlier });
}
