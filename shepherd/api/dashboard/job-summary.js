// What a job's page says about the job itself: state, error, facts and history, and what can be done to it.

import { jobPath, post, request } from "./api.js";
import { confirm } from "./dialog.js";
import { h } from "./dom.js";
import { between, count, duration, moment, percent, plural, size } from "./format.js";
import { ran, waited } from "./jobs.js";
import { jsonView } from "./json.js";
import { may } from "./session.js";
import {
  badge, button, card, facts, groupLink, jobLink, jobsHref, meter, notice, prose, toast, toastError, versionTag, when,
} from "./widgets.js";

export const FAILURES = {
  input: "The input could not be used",
  model: "The model failed",
  load: "The version could not be loaded",
  crash: "The runner crashed",
  oom: "It ran out of memory",
  timeout: "It ran past its timeout",
  expired: "It expired before it started",
  dependency: "The job that it waited for did not succeed",
  unschedulable: "No sheep can run it",
};

const WAITS = {
  loading: "for its model to load",
  busy: "behind earlier jobs",
  turn: "for its version's turn",
  priority: "behind higher priorities",
  concurrency: "at max_concurrency",
  warm: "for sheep kept warm",
  reserved: "for reserved sheep",
  draining: "for drained sheep",
  pending: "for room in the cluster",
  unavailable: "for a node",
  outage: "through an outage",
  dependency: "for the job before it",
};

export function jobHeading(job, refresh) {
  const version = `${job.model}:${job.version}`;
  return h("div.heading",
    h("div",
      h("p.crumbs", h("a", { href: "#/jobs" }, "Jobs"), " / ", h("a", { href: jobsHref({ model: job.model }) }, job.model)),
      h("h1.mono", job.id),
      h("p.traits", badge(job.state), versionTag(version), h("span", "Submitted ", when(job.created_at)))),
    h("div.actions", may.control(job) && actions(job, refresh)));
}

function actions({ id, state, group, finished_at }, refresh) {
  const cancel = () =>
    confirm("Cancel this job?", `\`${id}\` stops now. You can retry it later.`, "Cancel job", async () => {
      await post(jobPath(id, "/cancel"));
      refresh();
    });
  const retry = () => post(jobPath(id, "/retry")).then(refresh, toastError);
  const remove = () =>
    confirm("Delete this job?", `\`${id}\` goes for good, with its inputs, outputs and log.`, "Delete job", async () => {
      await request(jobPath(id), { method: "DELETE" });
      toast(`Deleted \`${id}\`.`);
      location.hash = "#/jobs";
    });
  if (!finished_at) return button("Cancel", cancel, { symbol: "close" });
  return [state !== "done" && button("Retry", retry, { symbol: "retry" }), !group && button("Delete", remove, { symbol: "trash" })];
}

export function jobNotices({ waiting, error, state, progress }) {
  return [
    waiting && notice("waiting", "clock", h("strong", "Why it waits"), h("p", prose(waiting.detail)), place(waiting)),
    error && notice("bad", "alert", h("strong", FAILURES[error.kind] ?? error.kind), h("p.message", prose(error.message)),
      error.traceback && h("pre", { tabindex: 0, "aria-label": "Traceback" }, error.traceback)),
    state === "running" && progress != null &&
      h("div.card.progress", { key: "progress" }, "Progress", meter(progress, "Progress"), h("strong", percent(progress))),
  ];
}

function place({ position, eta }) {
  const ahead = position > 0 && `About ${plural(position, "job")} ahead.`;
  const start = eta != null && `It should start in about ${duration(Math.max(1, Math.round(eta)))}.`;
  return (ahead || start) && h("p", ahead, " ", start);
}

const reasons = (waited) =>
  Object.entries(waited ?? {})
    .sort(([, one], [, other]) => other - one)
    .map(([reason, seconds]) => [`· ${WAITS[reason] ?? reason}`, duration(seconds)]);

export function jobAside(job) {
  const { container } = job;
  return [
    card("Details", null, facts([
      ["Waited", duration(waited(job))],
      ...reasons(job.waited),
      ["Ran", job.started_at && duration(ran(job))],
      ["Sheep time", job.sheep_seconds > 0 && duration(job.sheep_seconds)],
      ["Sheep", job.sheep && `${job.sheep} on ${job.node}`],
      ["Attempts", count(job.attempts)],
      ["Priority", job.priority],
      ["Owner", job.owner && h("a", { href: jobsHref({ owner: job.owner }) }, job.owner)],
      ["Group", job.group && groupLink(job.group)],
      ["Item", job.name],
      ["After", job.after && jobLink(job.after)],
      ["Expires", job.expires_at && moment(job.expires_at)],
      ["Revision", job.revision && h("code", { title: job.revision }, job.revision.slice(0, 19))],
      ["Exit code", container?.exit_code],
      ["Out of memory", container?.oom_killed && "Killed"],
      ["Peak memory", container?.peak_memory != null && size(container.peak_memory)],
      ["CPU time", container?.cpu_seconds != null && duration(container.cpu_seconds)],
    ])),
    Object.keys(job.params).length > 0 && card("Parameters", null, jsonView(JSON.stringify(job.params))),
    card("History", null, h("ol.history", job.history.map((change, index) =>
      h("li",
        badge(change.state),
        h("time", { datetime: change.at, title: change.at },
          index ? `+ ${duration(between(job.history[index - 1].at, change.at))}` : moment(change.at)),
        remark(change))))),
  ];
}

function remark({ state, sheep, reason }) {
  const text = { running: sheep && `On ${sheep}`, failed: FAILURES[reason] }[state] ?? reason;
  return text && h("small", prose(text));
}
