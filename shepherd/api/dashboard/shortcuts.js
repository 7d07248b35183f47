// Keys that work on every page.

import { openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { may, me } from "./session.js";
import { openSubmit } from "./submit.js";
import { toggleTheme } from "./theme.js";

const goTo = (section) => () => (location.hash = `#/${section}`);

function step(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(0, rows.indexOf(document.activeElement) + by)]?.focus();
}

function search() {
  const focus = () => document.querySelector("input[type=search]")?.focus();
  if (document.querySelector("input[type=search]")) return focus();
  addEventListener("hashchange", focus, { once: true });
  location.hash = "#/jobs";
}

const SHORTCUTS = [
  ["g o", "Go to the overview", goTo("overview"), may.read],
  ["g j", "Go to the jobs", goTo("jobs")],
  ["g g", "Go to the groups", goTo("groups")],
  ["g m", "Go to the models", goTo("models"), may.read],
  ["g s", "Go to the sheep", goTo("sheep"), may.read],
  ["g u", "Go to the usage", goTo("usage")],
  ["g c", "Go to the chat", goTo("chat"), may.submit],
  ["n", "Submit a job", () => openSubmit(), may.submit],
  ["/", "Filter, or find a job", search],
  ["j", "Next job in a list", () => step(1)],
  ["k", "Previous job in a list", () => step(-1)],
  ["t", "Switch between light and dark", toggleTheme],
  ["?", "Show these keys", openShortcuts],
];

const available = () => SHORTCUTS.filter(([, , , allowed]) => allowed?.() ?? true);

export function openShortcuts() {
  const line = ([keys, meaning]) => h("li", meaning, h("span", keys.split(" ").map((key) => h("kbd", key))));
  openDialog("Keyboard shortcuts", h("ul.shortcuts", [...available(), ["← →", "Step through a chart"]].map(line)));
}

export function listenForShortcuts() {
  let previous = "";
  addEventListener("keydown", (event) => {
    const elsewhere = event.target.matches("input, textarea, select") || document.querySelector("dialog");
    if (!me.role || elsewhere || event.ctrlKey || event.metaKey || event.altKey) return;
    const pressed = previous === "g" ? `g ${event.key}` : event.key;
    previous = pressed;
    const [, , act] = available().find(([keys]) => keys === pressed) ?? [];
    if (!act) return;
    event.preventDefault();
    act();
  });
}
