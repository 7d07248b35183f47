// The small pieces that every page is made of.

import { address } from "./api.js";
import { h } from "./dom.js";
import { ago, moment, percent, shortId } from "./format.js";
import { icon } from "./icons.js";
import { tint } from "./palette.js";

const TONES = {
  done: "good", live: "good", running: "active", busy: "active", queued: "waiting", loading: "waiting",
  draining: "waiting", drained: "waiting", withdrawn: "bad", failed: "bad",
};

export const badge = (state) => h("span.badge", { class: TONES[state] }, state.replace("_", " "));

/** The node says `draining` until a sheep is resumed. A person wants to know when it has let go. */
export const sheepBadge = ({ state, model, parked }) => badge(state === "draining" && !model && !parked.length ? "drained" : state);

export const versionTag = (version, label = version) =>
  h("span.version.tinted", { style: tint(version), title: version }, h("span", label));

export const jobHref = (id) => `#/jobs/${encodeURIComponent(id)}`;
export const jobsHref = (filters) => address("#/jobs", filters);
export const jobLink = (id) => h("a.mono", { href: jobHref(id), title: id, "data-row": true }, shortId(id));
export const groupHref = (id) => `#/groups/${encodeURIComponent(id)}`;
export const groupLink = (id, more) => h("a.mono", { href: groupHref(id), title: id, ...more }, shortId(id));

export const when = (time) => h("time", { datetime: time, title: moment(time) }, ago(time));

/** The node's messages put names in backticks. */
export const prose = (text) => text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export const button = (label, onclick, { kind, symbol, ...attributes } = {}) =>
  h("button.button", { type: "button", class: kind, key: label, onclick, ...attributes }, symbol && icon(symbol), label);

export const iconButton = (label, symbol, onclick) =>
  h("button.button.bare", { type: "button", "aria-label": label, title: label, key: label, onclick }, icon(symbol));

/** One of a few choices, each of which has an address. `choices` are [label, href, chosen]. */
export const segments = (label, choices) =>
  h("nav.segments", { "aria-label": label },
    choices.map(([text, href, chosen]) => h("a", { href, key: text, "aria-current": chosen && "true" }, text)));

export const heading = (title, subtitle, ...actions) =>
  h("div.heading", h("div", h("h1", title), subtitle && h("p", subtitle)), h("div.actions", actions));

export const card = (title, aside, ...content) =>
  h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), aside), content);

export const empty = (symbol, title, ...advice) =>
  h("div.empty", h("span.emblem", icon(symbol)), h("h3", title), advice);

export const notice = (tone, symbol, ...content) =>
  h("div.notice", { class: tone, key: symbol }, icon(symbol), h("div", content));

export const meter = (share, label) =>
  h("span.meter", { role: "progressbar", "aria-label": label, "aria-valuenow": Math.round(100 * share) },
    h("span", { style: { width: percent(share) } }));

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value != null && value !== false)
    .map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))));

/**
 * `columns` are [title, cell(item), classes]. The class `wide` drops a column on a narrow screen.
 * With `href(item)`, a click anywhere on a row goes there.
 */
export function table(columns, items, key, href) {
  const opener = (item) => (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = href(item);
  };
  const row = (item) =>
    h("tr", { key: key(item), class: href && "linked", onclick: href && opener(item) },
      columns.map(([, cell, classes]) => h("td", { class: classes }, cell(item))));
  const titles = columns.map(([title, , classes]) => h("th", { class: classes, scope: "col" }, title));
  return h("div.scroll", { key: "table" }, h("table", h("thead", h("tr", titles)), h("tbody", items.map(row))));
}

export function toast(message, tone = "good") {
  const element = notice(tone, tone === "good" ? "check" : "alert", prose(message));
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "good" ? 5000 : 12_000);
}

export const toastError = (error) => toast(error.message, "bad");
