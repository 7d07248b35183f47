// One group's page: its progress, its failures by cause, and what can be done to it.

import { get, groupPath, post, request } from "./api.js";
import { confirm } from "./dialog.js";
import { h, show } from "./dom.js";
import { downloadLink } from "./download.js";
import { between, count, duration, moment, plural } from "./format.js";
import { ended, groupMeter, listed, share, showAllGroups } from "./groups.js";
import { FAILURES } from "./job-summary.js";
import { jsonView, parseExactly } from "./json.js";
import { poll } from "./live.js";
import { may } from "./session.js";
import {
  badge, button, card, empty, facts, jobHref, jobsHref, notice, prose, toast, toastError, versionTag, when,
} from "./widgets.js";

const BETWEEN_CAUSES = 5000; // Finding them reads thousands of jobs.

export function groupPage(root, scope, id) {
  let causes = { failed: 0, at: -Infinity };

  async function causesOf({ counts: { failed }, finished_at }, signal) {
    const isDue = finished_at ? finished_at !== causes.finished_at : performance.now() - causes.at > BETWEEN_CAUSES;
    if (!failed) causes = { failed, at: -Infinity };
    else if (isDue && (finished_at || failed !== causes.failed)) {
      causes = { ...(await get(groupPath(id, "/failures"), {}, signal)), finished_at, at: performance.now() };
    }
    return causes;
  }

  const refresh = poll(scope, 1000, async (signal) => {
    try {
      const group = parseExactly(await (await request(groupPath(id), { signal })).text());
      const [failures, why] = await Promise.all([causesOf(group, signal), whyItWaits(group, signal)]);
      show(root, view(group, failures, why, refresh));
    } catch (error) {
      if (![400, 404].includes(error.status)) throw error;
      show(root, empty("search", "There is no such group", h("p", prose(error.message)), showAllGroups()));
      return false;
    }
  });
}

async function whyItWaits({ id, counts }, signal) {
  if (counts.running || !counts.queued) return null;
  const { jobs } = await get("v1/jobs", { group: id, state: "queued", limit: 1, files: 0 }, signal);
  return jobs[0]?.waiting?.detail;
}

function view(group, failures, why, refresh) {
  return [
    h("div.heading", { key: "heading" },
      h("div",
        h("p.crumbs", h("a", { href: "#/groups" }, "Groups")),
        h("h1.mono", group.id),
        h("p.traits", badge(group.state), group.models.map((model) => versionTag(model)),
          h("span", "Submitted ", when(group.created_at)))),
      h("div.actions", may.control(group) && actions(group, refresh))),
    group.error && notice("bad", "alert", h("p.message", prose(group.error))),
    h("div.columns", { key: "columns" },
      h("div.stack", progressCard(group, why), failures.causes && failuresCard(group, failures)),
      h("div.stack", aside(group))),
  ];
}

function actions({ id, state, counts }, refresh) {
  const cancel = () =>
    confirm("Cancel this group?",
      `\`${id}\` stops now, with ${plural(counts.queued + counts.running, "item")} unfinished. ` +
        "What has finished keeps its result, and you can retry the rest later.",
      "Cancel group", async () => {
        await post(groupPath(id, "/cancel"));
        refresh();
      });
  const retry = () => post(groupPath(id, "/retry")).then(refresh, toastError);
  const remove = () =>
    confirm("Delete this group?", `\`${id}\` goes for good, with all its jobs and their files.`, "Delete group", async () => {
      await request(groupPath(id), { method: "DELETE" });
      toast(`Deleted \`${id}\`.`);
      location.hash = "#/groups";
    });
  const again = counts.failed + counts.cancelled;
  return [
    (again > 0 || state === "failed") &&
      button(again ? `Retry ${plural(again, "item")}` : "Retry", retry, { symbol: "retry", key: "retry" }),
    state === "running" ? button("Cancel", cancel, { symbol: "close" }) : button("Delete", remove, { symbol: "trash" }),
  ];
}

function progressCard(group, why) {
  const more = group.open ? "open for more" : "still being listed";
  const said = group.total === null
    ? `${count(ended(group))} of ${plural(listed(group), "item")} so far${group.finished_at ? "" : `; ${more}`}`
    : `${count(ended(group))} of ${plural(group.total, "item")}`;
  const figure = (state) =>
    h("a", { href: jobsHref({ group: group.id, state }), key: state, class: state },
      h("strong", { class: state === "failed" && group.counts.failed > 0 && "bad" }, count(group.counts[state])), h("small", state));
  const results = ended(group) > 0 &&
    h("span.results", "Results", downloadLink(groupPath(group.id, "/results"), `${group.id}.jsonl`, "Download the results"));
  return card("Progress", results,
    h("div.body",
      h("p.said", h("span", share(group) !== null && h("strong", `${share(group)}% `), said),
        group.eta > 0 && h("span.faint", `About ${duration(group.eta)} left`)),
      groupMeter(group),
      h("div.figures", ["done", "failed", "cancelled", "running", "queued"].map(figure)),
      why && h("p.waiting", { key: "why" }, "It waits: ", prose(why))));
}

function failuresCard({ id }, { failed, examined, causes }) {
  const all = h("a", { href: jobsHref({ group: id, state: "failed" }) }, "Show all");
  const cause = ({ kind, message, count: number, examples }) =>
    h("li", { key: `${kind} ${examples[0].job}` },
      h("p", h("strong.bad", plural(number, "item")), " · ", FAILURES[kind] ?? kind),
      h("p.message", prose(message)),
      h("p.chips", examples.map(({ name, job }) => h("a", { href: jobHref(job), title: name }, h("code", name))),
        number > examples.length && h("small", `and ${count(number - examples.length)} more`)));
  return card("Failures", all, h("ol.causes", causes.map(cause)),
    examined < failed && h("footer", h("small", `These are the causes of the first ${count(examined)}.`)));
}

function aside(group) {
  const place = (url) => url && h("code", url);
  return [
    card("Details", null, facts([
      [group.finished_at ? "Took" : "Running for", duration(between(group.created_at, group.finished_at))],
      ["From", place(group.from)],
      ["Match", place(group.match)],
      ["To", place(group.to)],
      ["Priority", group.priority],
      ["Owner", group.owner],
      ["Expires", group.expires_at && moment(group.expires_at)],
    ])),
    Object.keys(group.params).length > 0 && card("Parameters", null, jsonView(JSON.stringify(group.params))),
  ];
}
