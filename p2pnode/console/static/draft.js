// What was typed in the job's form. It outlasts a change of model, of page, and a reload of this tab.

const DRAFT = "draft";

export function draft() {
  return JSON.parse(sessionStorage.getItem(DRAFT)) ?? {};
}

export function setDraft(values) {
  sessionStorage.setItem(DRAFT, JSON.stringify(values));
}

/** Only a person's own change counts, so a choice that another model lacks is not lost. */
export function remember({ target: field }) {
  if (field.form?.dataset.action !== "start" || field.type === "file") return;
  setDraft({ ...draft(), [field.name]: field.type === "checkbox" && !field.checked ? "" : field.value });
}
