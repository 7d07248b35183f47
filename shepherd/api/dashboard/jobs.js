// The list of jobs, and its filters. They live in the address, so a view can be shared.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { between, count, duration, percent, plural, size } from "./format.js";
import { groupsTable } from "./groups.js";
import { poll } from "./live.js";
import { may } from "./session.js";
import { openSubmit } from "./submit.js";
import {
  badge, button, card, empty, groupLink, heading, jobHref, jobLink, jobsHref, meter, prose, segments, table,
  versionTag, when,
} from "./widgets.js";

const STATES = ["", "queued", "running", "done", "failed", "cancelled"];
const FILTERS = ["state", "model", "owner", "priority", "group", "items"];
const PAGE = 50;
const GROUPS_SHOWN = 3;
const HOLD_STILL = 3000;

export const waited = (job) => between(job.created_at, job.started_at ?? job.finished_at);
export const ran = (job) => job.started_at && between(job.started_at, job.finished_at);

export function jobsPage(root, scope, query) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query.get(name) ?? ""]));
  const { state, group, items } = filters;
  const cursor = query.get("cursor") ?? "";
  if (!root.firstChild) root.append(frame());
  const [states, kinds] = root.querySelector(".filters").children;
  const [groups, list] = [".stack", ".page > .card"].map((part) => root.querySelector(part));
  const label = (name) => (name ? name[0].toUpperCase() + name.slice(1) : "All");
  show(states, segments("State", STATES.map((name) => [label(name), jobsHref({ ...filters, state: name }), name === state])));
  show(kinds, group
    ? h("p.traits", h("span", "Items of ", groupLink(group)), clearFilters())
    : segments("Kind", [["Single", ""], ["With groups' items", "1"]].map(([text, value]) =>
      [text, jobsHref({ ...filters, items: value }), value === items])));
  for (const form of root.querySelectorAll("form[data-filter]")) {
    form.elements.text.value = filters[form.dataset.filter];
    form.filters = filters;
  }

  let shown = null;
  let touchedAt = -Infinity;
  list.onpointermove = list.onkeydown = () => (touchedAt = performance.now());
  poll(scope, 1500, async (signal) => {
    try {
      // A group of a million items would bury all other jobs, so it is one row, above them.
      const [page, running] = await Promise.all([
        get("v1/jobs", { ...filters, items: group || items ? null : 0, cursor, limit: PAGE, files: 0 }, signal),
        group ? { groups: [] } : get("v1/groups", { state: "running", limit: GROUPS_SHOWN }, signal),
      ]);
      const hidesAll = !page.jobs.length && !group && !items &&
        (await get("v1/jobs", { ...filters, limit: 1, files: 0 }, signal)).jobs.length > 0;
      if (performance.now() - touchedAt >= HOLD_STILL) show(groups, runningGroups(running));
      shown = shown?.jobs.length && performance.now() - touchedAt < HOLD_STILL ? inPlace(shown, page) : page;
      show(list, hidesAll ? onlyItems(filters) : view(shown, filters, cursor));
    } catch (error) {
      if (error.status !== 400) throw error;
      show(list, empty("alert", "That filter cannot be used", h("p", prose(error.message)), clearFilters()));
      return false;
    }
  });
}

/** Rows that move cannot be picked. So while the user aims, the same jobs stay, each as fresh as is known. */
function inPlace({ jobs, next }, fresh) {
  return { jobs: jobs.map((job) => fresh.jobs.find(({ id }) => id === job.id) ?? job), next };
}

function frame() {
  const search = (label, placeholder, href, filter, list) => {
    const input = h("input", {
      type: "search", name: "text", "aria-label": label, placeholder, list, autocomplete: "off",
      autocapitalize: "none", spellcheck: "false",
    });
    const go = (event) => {
      event.preventDefault();
      location.hash = href(input.value.trim(), input.form.filters) ?? location.hash;
    };
    return h("form", { onsubmit: go, onchange: filter && go, "data-filter": filter }, input);
  };
  const filterBy = (name, label, list) => search(label, label, (value, filters) => jobsHref({ ...filters, [name]: value }), name, list);
  const known = h("datalist", { id: "listed-models" });
  const suggest = ({ models }) =>
    show(known, models.map(({ name, versions }) =>
      [name, ...versions.map((version) => `${name}:${version}`)].map((value) => h("option", { value }))));
  if (may.read()) get("v1/models").then(suggest, () => {}); // Without suggestions, a name can still be typed.
  return h("div.page",
    heading("Jobs", !may.read() && "The jobs that this token has submitted."),
    h("div.stack"),
    h("div.filters", h("div"), h("div"),
      filterBy("model", "Model", known.id),
      may.read() && filterBy("owner", "Owner"),
      filterBy("priority", "Priority"),
      search("Job id", "Go to a job id", (id) => (id ? jobHref(id) : null)), known),
    h("section.card", { "aria-label": "Jobs" }));
}

const runningGroups = ({ groups, next }) =>
  groups.length > 0 && card("Running groups", h("a", { href: "#/groups?state=running" }, next ? "Show more" : "Show all"), groupsTable(groups));

const onlyItems = (filters) =>
  empty("groups", "Only groups have such jobs", h("a.button", { href: jobsHref({ ...filters, items: 1 }) }, "Show their items"));

const clearFilters = () => h("a.button", { href: "#/jobs" }, "Show all jobs");

export function firstJobAdvice() {
  if (!may.submit()) return h("p", "Jobs appear here as soon as they are submitted.");
  const url = new URL("v1/predict?model=NAME", location.href);
  return [
    h("p", "Submit one here, or from a terminal:"),
    h("pre", `curl --data-binary @FILE '${url}'`),
    button("Submit a job", () => openSubmit(), { symbol: "plus" }),
  ];
}

function view({ jobs, next }, filters, cursor) {
  if (!jobs.length && !next) {
    return FILTERS.some((name) => name !== "items" && filters[name]) || cursor
      ? empty("search", "No job matches", h("p", "This list updates as jobs come and go."), clearFilters())
      : empty("jobs", "No jobs yet", firstJobAdvice());
  }
  const columns = [
    ["Job", (job) => [jobLink(job.id), job.name && h("small.item", { title: job.name }, job.name), h("small.narrow", brief(job))], "id"],
    ["State", (job) => [badge(job.state), job.waiting && h("small.narrow", outlook(job.waiting).at(-1))]],
    ["Model", (job) => versionTag(`${job.model}:${job.version}`), "wide"],
    ...(may.read() && jobs.some((job) => job.owner) ? [["Owner", (job) => ownerLink(job, filters), "wide"]] : []),
    ["Priority", ({ priority }) => h("span", { class: !priority && "faint" }, priority), "number slim wide"],
    ["Note", note, "grow wide"],
    ["Sheep", (job) => job.sheep ?? "–", "wide"],
    ["Waited", (job) => duration(waited(job)), "number slim wide"],
    ["Ran", (job) => duration(ran(job)), "number slim wide"],
    ["Submitted", (job) => when(job.created_at), "number"],
  ];
  return [
    table(columns, jobs, (job) => job.id, (job) => jobHref(job.id)),
    (cursor || next) && h("footer",
      cursor && h("a.button", { href: jobsHref(filters), key: "newest" }, "Newest"),
      next && h("a.button", { href: jobsHref({ ...filters, cursor: next }), key: "older" }, "Older")),
  ];
}

const ownerLink = ({ owner }, filters) => (owner ? h("a.owner", { href: jobsHref({ ...filters, owner }), title: owner }, owner) : "–");

const brief = ({ model, version, owner, priority }) =>
  [`${model}:${version}`, may.read() && owner, priority && `priority ${priority}`].filter(Boolean).join(" · ");

/** How far back a queued job is, as far as the node can tell. */
const outlook = ({ position, eta }) =>
  [position > 0 && `${count(position)} ahead`, eta != null && `in about ${duration(Math.max(1, Math.round(eta)))}`].filter(Boolean);

function note(job) {
  if (job.state === "running" && job.progress != null) {
    return h("span.progress", meter(job.progress, "Progress"), percent(job.progress));
  }
  if (job.state === "done") {
    const bytes = job.output_size === null ? "" : `, ${size(job.output_size)}`;
    const made = job.output_count && `${plural(job.output_count, "output")}${bytes}`;
    return h("span.clipped.faint", made || "No output");
  }
  const text = (job.error ? `${job.error.kind}: ${job.error.message}` : job.waiting && [...outlook(job.waiting), job.waiting.detail].join(" · "))?.slice(0, 300);
  return text && h("span.clipped", { class: job.error ? "bad" : "faint", title: text }, text);
}
