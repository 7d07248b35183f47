// Saves a file to the user's disk.

import { request } from "./api.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { token } from "./session.js";
import { toastError } from "./widgets.js";

/** A plain link streams to disk, but cannot carry a token. With one, the file is fetched first. */
export function downloadLink(path, name, label) {
  const download = name.split("/").at(-1);

  async function fetchAndSave(event) {
    if (!token()) return;
    event.preventDefault();
    const link = event.currentTarget;
    if (link.ariaDisabled) return;
    link.ariaDisabled = "true";
    try {
      // A blob has this page's origin, so it must not keep a type that a browser would run.
      const blob = new Blob([await (await request(path)).blob()], { type: "application/octet-stream" });
      const href = URL.createObjectURL(blob);
      h("a", { href, download }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      toastError(error);
    }
    link.ariaDisabled = null;
  }

  return h("a.button.bare", { href: path, download, title: label, "aria-label": label, onclick: fetchAndSave }, icon("download"));
}
