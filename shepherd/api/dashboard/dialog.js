// Modal dialogs. The browser's <dialog> holds the focus, closes on Escape, and gives the focus back.

import { h, show } from "./dom.js";
import { button, iconButton, notice, prose } from "./widgets.js";

/** Show the content. Returns the dialog, and a signal that aborts when it closes. */
export function openDialog(title, content, kind) {
  const closed = new AbortController();
  const dialog = h("dialog", { class: kind, "aria-label": title },
    h("header", h("h2", title), iconButton("Close", "close", () => dialog.close())), content);
  dialog.onclose = () => {
    closed.abort();
    dialog.remove();
  };
  addEventListener("hashchange", () => dialog.close(), { signal: closed.signal });
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, signal: closed.signal };
}

/** `act(fields, signal)` runs on submit. If it throws, the dialog stays, with the cause and all that was typed. */
export function openForm({ title, content, verb, working = verb, kind = "primary", act }) {
  const failure = h("div", { role: "alert" });
  const go = h("button.button", { class: kind }, verb);
  const form = h("form", h("div.fields", content, failure), h("footer", button("Back", () => dialog.close()), go));
  const { dialog, signal } = openDialog(title, form);
  if (!form.querySelector("[autofocus]")) go.focus();
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (go.ariaDisabled) return;
    go.ariaDisabled = "true"; // A disabled button would lose the focus.
    show(go, working);
    show(failure);
    try {
      await act(Object.fromEntries(new FormData(form)), signal);
      dialog.close();
    } catch (error) {
      const log = error.reply?.log;
      show(failure, notice("bad", "alert", h("p", prose(error.message)), log && h("pre", { tabindex: 0 }, log)));
      failure.scrollIntoView({ block: "nearest" });
    }
    go.ariaDisabled = null;
    show(go, verb);
  };
}

export const confirm = (title, explanation, verb, act) =>
  openForm({ title, content: h("p", prose(explanation)), verb, kind: "danger", act });

export const field = (label, control, hint) =>
  h("div.field", h("label", h("span", label), control), hint && h("small", prose(hint)));
