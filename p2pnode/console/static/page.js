// The page that the address names, kept up to date.

import { call, SignedOut } from "./daemon.js";
import { fill } from "./dom.js";
import { draft, setDraft } from "./draft.js";

const RETRY_SECONDS = 2;
const HIDDEN_SECONDS = 10;

const $ = (selector) => document.querySelector(selector);
const main = $("main");

let shown = { path: null };
let timer;
let asked = 0; // an answer to any but the last request is stale

export function showSignedOut(why) {
  clearTimeout(timer);
  asked += 1;
  shown = { path: null };
  main.replaceChildren();
  setDraft({});
  document.title = $("#name").textContent = "p2pnode";
  $("#why").textContent = why;
  $("nav").hidden = $("#trouble").hidden = true;
  $("#signed-out").hidden = false;
}

function showFrame({ name, waiting }, path) {
  fill($("#name"), [name]);
  $("#waiting").hidden = !waiting;
  $("#waiting").textContent = `${waiting} to approve`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${path.split("/")[0]}` ? "page" : null;
  }
  const title = `${main.querySelector("h1")?.textContent} · ${$("#name").textContent}`;
  document.title = waiting ? `(${waiting}) ${title}` : title;
  $("nav").hidden = false;
  $("#signed-out").hidden = $("#trouble").hidden = true;
}

function showPage(path, { value, version }) {
  const arrived = path !== shown.path;
  if (arrived) main.replaceChildren();
  fill(main, [value.main]);
  if (arrived) {
    scrollTo(0, 0);
    main.querySelector("h1").focus({ preventScroll: true });
  }
  shown = { path, version, refresh: value.refresh };
}

/** The next refresh builds the page afresh, and keeps nothing that was typed in it. */
export function forgetPage() {
  shown = { path: null };
}

/** Draw the page now. Without `force`, one that says it will not change is left alone. */
export async function refresh(force = true) {
  clearTimeout(timer);
  const turn = ++asked;
  const path = location.hash.replace(/^#\/?/, "");
  const same = path === shown.path;
  const values = { ...(path === "new" && draft()), path };
  try {
    const [status, page] = await Promise.all([
      call("status"),
      (force || !same || shown.refresh) && call("page", values, same ? shown.version : ""),
    ]);
    if (turn !== asked) return;
    if (page?.value) showPage(path, page);
    showFrame(status.value, path);
  } catch (error) {
    if (turn !== asked) return;
    if (error instanceof SignedOut) return showSignedOut(error.message);
    if (!same) {
      shown = { path: null };
      main.replaceChildren();
    }
    $("nav").hidden = $("#trouble").hidden = false;
    $("#trouble").textContent = error.message;
  }
  const seconds = document.hidden ? HIDDEN_SECONDS : (shown.refresh ?? RETRY_SECONDS);
  timer = setTimeout(refresh, 1000 * seconds, false);
}
