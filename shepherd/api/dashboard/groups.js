// The list of groups, and how far each is.

import { address, get } from "./api.js";
import { h, show } from "./dom.js";
import { between, count, duration, sum } from "./format.js";
import { poll } from "./live.js";
import { may } from "./session.js";
import { badge, empty, groupHref, groupLink, heading, prose, segments, table, versionTag, when } from "./widgets.js";

const STATES = ["", "running", "done", "failed", "cancelled"];
const PAGE = 50;

const groupsHref = (filters) => address("#/groups", filters);

export const listed = (group) => sum(Object.values(group.counts), (number) => number);
export const ended = ({ counts }) => counts.done + counts.failed + counts.cancelled;

/** Rounded down, so that 100% means all. There is none while more items may come. */
export const share = (group) => (group.total ? Math.floor((100 * ended(group)) / group.total) : null);

/** One part for each state. However few the failures are, they can be seen. */
export function groupMeter(group) {
  const parts = ["done", "failed", "cancelled", "running", "queued"].filter((state) => group.counts[state]);
  return h("span.meter.parts", { role: "progressbar", "aria-label": "Progress", "aria-valuenow": share(group) },
    parts.map((state) => h("span", { class: state, key: state, style: { "flex-grow": group.counts[state] } })));
}

export function groupsPage(root, scope, query) {
  const [state, cursor] = ["state", "cursor"].map((name) => query.get(name) ?? "");
  const label = (name) => (name ? name[0].toUpperCase() + name.slice(1) : "All");
  const draw = (content) => show(root,
    heading("Groups", !may.read() && "The groups that this token has submitted."),
    h("div.filters", { key: "filters" },
      h("div", segments("State", STATES.map((name) => [label(name), groupsHref({ state: name }), name === state])))),
    h("section.card", { "aria-label": "Groups" }, content));
  poll(scope, 1500, async (signal) => {
    try {
      draw(view(await get("v1/groups", { state, cursor, limit: PAGE }, signal), state, cursor));
    } catch (error) {
      if (error.status !== 400) throw error;
      draw(empty("alert", "That filter cannot be used", h("p", prose(error.message)), showAllGroups()));
      return false;
    }
  });
}

export const showAllGroups = () => h("a.button", { href: "#/groups" }, "Show all groups");

function view({ groups, next }, state, cursor) {
  if (!groups.length && !next) {
    return state || cursor
      ? empty("search", "No group matches", showAllGroups())
      : empty("groups", "No groups yet", h("p", "A group runs a whole list, and needs no terminal left open."),
        h("pre", "shepherd submit MODEL items.jsonl --lines --detach"));
  }
  return [
    groupsTable(groups),
    (cursor || next) && h("footer",
      cursor && h("a.button", { href: groupsHref({ state }), key: "newest" }, "Newest"),
      next && h("a.button", { href: groupsHref({ state, cursor: next }), key: "older" }, "Older")),
  ];
}

export function groupsTable(groups) {
  const columns = [
    ["Group", (group) => [groupLink(group.id, { "data-row": true }), h("small.narrow", group.models.join(", "))], "id"],
    ["State", (group) => badge(group.state)],
    ["Model", ({ models }) => [models.length > 0 && versionTag(models[0]), models.length > 1 && ` +${models.length - 1}`], "wide"],
    groups.some((group) => group.owner) && ["Owner", (group) => group.owner ?? "–", "wide"],
    ["Progress", progress, "grow"],
    ["Failed", ({ counts }) => h("span", { class: counts.failed ? "bad" : "faint" }, count(counts.failed)), "number wide"],
    ["Time", time, "number wide"],
    ["Submitted", (group) => when(group.created_at), "number wide"],
  ];
  return table(columns.filter(Boolean), groups, (group) => group.id, (group) => groupHref(group.id));
}

const progress = (group) =>
  h("div.tally", groupMeter(group),
    h("small", `${count(ended(group))} of ${count(listed(group))}${group.total === null ? "+" : ""}`));

function time({ eta, created_at, finished_at }) {
  if (finished_at) return h("span.faint", duration(between(created_at, finished_at)));
  return eta === null ? "–" : `${duration(eta)} left`;
}
