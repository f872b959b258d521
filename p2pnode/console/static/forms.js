// What a form does when it is sent: its action, then whatever the answer says.

import { call } from "./daemon.js";
import { setDraft } from "./draft.js";
import { forgetPage, refresh } from "./page.js";

const NOTICE_SECONDS = 5;

const notice = document.querySelector("#notice");
const sending = new WeakSet();
let fading;

export function say(text, failed = false) {
  clearTimeout(fading);
  notice.textContent = text;
  notice.className = failed ? "failed" : "";
  if (text && !failed) fading = setTimeout(say, 1000 * NOTICE_SECONDS, "");
}

function save(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** A file that was chosen goes as its text, under the field's name and its own. */
async function valuesOf(form) {
  const values = Object.fromEntries([...new FormData(form)].filter(([, value]) => typeof value === "string"));
  for (const { name, files, dataset } of form.querySelectorAll("[type=file]")) {
    const most = Number(dataset.most);
    if ([...files].reduce((bytes, file) => bytes + file.size, 0) > most) {
      throw new Error(`What you chose is over the limit of ${most.toLocaleString("en")} bytes.`);
    }
    for (const file of files) values[`${name}:${file.name}`] = await file.text();
  }
  return values;
}

export async function submit(event) {
  event.preventDefault();
  const form = event.target;
  const { action, confirm: question } = form.dataset;
  if (sending.has(form) || (question && !confirm(question))) return;
  sending.add(form);
  form.ariaBusy = "true";
  say("");
  try {
    const { value } = await call(action, await valuesOf(form));
    if (value.said) say(value.said);
    if (value.file) save(value.file, value.text);
    if (value.draft) setDraft(value.draft);
    if (value.go) {
      // The form stays busy until it is gone, or the second click of a double one would send it again.
      forgetPage();
      location.hash = `#/${value.go}`;
      return refresh();
    }
  } catch (error) {
    say(error.message, true);
  }
  sending.delete(form);
  form.ariaBusy = null;
  refresh();
}
