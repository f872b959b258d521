// Calls to the daemon, and the session that they carry.

// Local storage belongs to this port alone, unlike a cookie, and lets a link open in a new tab.
const SESSION = "session";

export class SignedOut extends Error {}

async function post(action, secret, values = {}, seen = "") {
  const response = await fetch(`/console/${action}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${secret ?? ""}`, "X-Seen": seen },
    body: JSON.stringify(values),
  }).catch(() => {
    throw new Error("The daemon does not answer. If it has stopped, run p2pnode start, then p2pnode console.");
  });
  const value = await response.json().catch(() => ({ error: "The daemon could not do that. Its log says more." }));
  if (!response.ok) throw new (response.status === 401 ? SignedOut : Error)(value.error);
  return { value, version: response.headers.get("X-Version") };
}

/** The answer's `value` is null if its `version` is the one `seen`. */
export function call(action, values, seen) {
  return post(action, localStorage.getItem(SESSION), values, seen);
}

export async function signIn(code) {
  localStorage.setItem(SESSION, (await post("sign-in", code)).value);
}

export async function signOut() {
  await call("sign-out").finally(() => localStorage.removeItem(SESSION));
}
