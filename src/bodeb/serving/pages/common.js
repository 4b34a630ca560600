// What both pages share.

export const DOUBLE_CLICK_MS = 500;
export const RETRY_MS = 2000;
const PATIENCE_MS = 10_000;
const UNREACHABLE = "The server cannot be reached.";

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A browser may refuse storage. The pages then work, and only forget.
export function recall(name, storage = "sessionStorage") {
  try {
    return JSON.parse(window[storage].getItem(name));
  } catch {
    return null;
  }
}

export function remember(name, value, storage = "sessionStorage") {
  try {
    window[storage].setItem(name, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

let key = recall("key");
let asking = null;

function askForKey() {
  const field = element("input", { className: "field", type: "password", required: true, pattern: " *[!-~]+ *" });
  field.setAttribute("aria-label", "Key");
  const form = element(
    "form",
    { method: "dialog" },
    element("h2", {}, "This server needs a key"),
    element("p", { className: key ? "problem" : "note" }, key ? "That key was refused." : "Whoever runs it has one."),
    field,
    element("button", { className: "primary", value: "given" }, "Continue"),
  );
  const dialog = document.body.appendChild(element("dialog", {}, form));
  dialog.showModal();
  return new Promise((resolve, reject) => {
    dialog.onclose = () => {
      dialog.remove();
      asking = null;
      if (!dialog.returnValue) return reject(new Error("This server needs a key."));
      remember("key", (key = field.value.trim()));
      resolve();
    };
  });
}

/** A failure that may pass by itself. */
export class Outage extends Error {}

/**
 * Resolves to a good response, asking for the key as often as needed. Throws the server's own message and code.
 * A request that has no `signal` by which the user can stop it is given up after a while.
 */
export async function call(path, body, signal) {
  for (;;) {
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const request = body ? { method: "POST", body: JSON.stringify(body) } : {};
    const until = signal ?? AbortSignal.timeout(PATIENCE_MS);
    const response = await fetch(path, { ...request, headers, signal: until }).catch((error) => {
      throw signal?.aborted ? error : new Outage(until.aborted ? "The server does not answer." : UNREACHABLE);
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const { message, code } = (await response.json().catch(() => null))?.error ?? {};
      const Failure = response.status >= 500 ? Outage : Error;
      throw Object.assign(new Failure(message ?? `The server answered with status ${response.status}.`), { code });
    }
    await (asking ??= askForKey());
  }
}

export async function callForJson(path, body) {
  return (await call(path, body)).json().catch(() => Promise.reject(new Outage(UNREACHABLE)));
}
