// Finds out who is there, and shows the page that the address names.

import { get } from "./api.js";
import { showBar } from "./bar.js";
import { chatPage, forgetChat } from "./chat.js";
import { h } from "./dom.js";
import { groupPage } from "./group.js";
import { groupsPage } from "./groups.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { poll, succession } from "./live.js";
import { modelsPage } from "./models.js";
import { overviewPage } from "./overview.js";
import { forgetToken, may, me } from "./session.js";
import { sheepPage } from "./sheep.js";
import { listenForShortcuts } from "./shortcuts.js";
import { signInPage } from "./signin.js";
import { usagePage } from "./usage.js";
import { empty } from "./widgets.js";

const PAGES = new Map([
  ["overview", overviewPage],
  ["jobs", jobsPage],
  ["groups", groupsPage],
  ["models", modelsPage],
  ["sheep", sheepPage],
  ["usage", usagePage],
  ["chat", chatPage],
]);

const main = document.getElementById("page");
const nextScope = succession(new AbortController().signal);
let shown = null;

/** A page is `(root, scope, ...)`. It draws into `root`, and ends all that it does when `scope` aborts. */
function open(place, title, page, ...rest) {
  document.title = `${title} · Shepherd`;
  const root = place === shown ? main.firstElementChild : h("div.page");
  if (place !== shown) {
    main.replaceChildren(root);
    if (shown) main.focus();
    scrollTo(0, 0);
  }
  shown = place;
  page(root, nextScope(), ...rest);
}

function route() {
  if (!me.role) return;
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash);
  const [first, id] = path.split("/");
  const section = may.read() || ["chat", "groups", "usage"].includes(first) ? first || "overview" : "jobs";
  showBar(section, signOut);
  if (first === "jobs" && id) open(path, id, jobPage, id);
  else if (first === "groups" && id) open(path, id, groupPage, id);
  else if (!PAGES.has(section)) open(path, "Not found", unknownPage);
  else open(section, section[0].toUpperCase() + section.slice(1), PAGES.get(section), new URLSearchParams(query));
}

function unknownPage(root) {
  root.replaceChildren(empty("search", "There is no such page", h("a", { href: "#/" }, "Go to the overview")));
}

async function identify(signal) {
  Object.assign(me, await get("v1/whoami", {}, signal));
  route();
  return false;
}

function signOut() {
  forgetToken();
  forgetChat();
  me.role = null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  showBar(null);
  if (shown !== signInPage) open(signInPage, "Sign in", signInPage, identify);
}

addEventListener("hashchange", route);
addEventListener("unauthorized", signOut);
listenForShortcuts();
showBar(null);
poll(nextScope(), 2000, identify);
