// Signing in, and the events that drive the console.

import { call, signIn, signOut } from "./daemon.js";
import { remember } from "./draft.js";
import { say, submit } from "./forms.js";
import { refresh, showSignedOut } from "./page.js";

async function arrive() {
  say("");
  const code = location.hash.match(/^#code=([\w-]+)/)?.[1];
  if (code) {
    history.replaceState(null, "", "#/");
    try {
      await signIn(code);
    } catch (error) {
      // A link that is clicked twice should not lock out the browser that it let in.
      if (!(await call("status").catch(() => null))) return showSignedOut(error.message);
    }
  }
  refresh();
}

addEventListener("hashchange", arrive);
addEventListener("submit", submit);
addEventListener("input", remember);
addEventListener("change", (event) => event.target.matches("[data-redraw]") && refresh());
addEventListener("keydown", (event) => event.key === "Escape" && say(""));
document.addEventListener("visibilitychange", () => document.hidden || refresh(false));
document.querySelector("#sign-out").addEventListener("click", () => {
  signOut().finally(() => showSignedOut("You are signed out."));
});
arrive();
