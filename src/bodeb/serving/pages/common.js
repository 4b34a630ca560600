// What both pages share.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A browser may refuse storage. The pages then work, and only forget.
export function recall(name) {
  try {
    return JSON.parse(sessionStorage.getItem(name));
  } catch {
    return null;
  }
}

export function remember(name, value) {
  try {
    sessionStorage.setItem(name, JSON.stringify(value));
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

/** Resolves to a good response, asking for the key as often as needed. Throws the server's own message. */
export async function call(path, body, signal) {
  for (;;) {
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const request = body ? { method: "POST", body: JSON.stringify(body) } : {};
    const response = await fetch(path, { ...request, headers, signal }).catch((error) => {
      throw signal?.aborted ? error : new Outage("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const refusal = await response.json().catch(() => null);
      const Failure = response.status >= 500 ? Outage : Error;
      throw new Failure(refusal?.error?.message ?? `The server answered with status ${response.status}.`);
    }
    await (asking ??= askForKey());
  }
}
