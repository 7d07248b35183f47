// What the flock is doing, and what waits for it.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { count, duration, percent, plural, rounded, sum } from "./format.js";
import { firstJobAdvice } from "./jobs.js";
import { poll } from "./live.js";
import { noSheep } from "./sheep.js";
import { busyShare, timeline, timelineKey } from "./timeline.js";
import { trafficTable } from "./traffic.js";
import { card, empty, heading, jobsHref, notice, segments } from "./widgets.js";

const WINDOWS = new Map([[60, "1 min"], [300, "5 min"], [900, "15 min"], [3600, "1 hour"]]);
const QUEUES_EXPLAINED = 4;

export function overviewPage(root, scope, query) {
  const asked = Number(query.get("window"));
  const window = WINDOWS.has(asked) ? asked : 300;
  poll(scope, Math.max(1000, 2 * window), async (signal) => {
    const [activity, { sheep }] = await Promise.all([get("v1/activity", { window }, signal), get("v1/sheep", {}, signal)]);
    show(root, view(activity, sheep, await whyTheyWait(activity.models, signal)));
  });
}

async function whyTheyWait(models, signal) {
  const longest = models.filter((model) => model.queued).sort((one, other) => one.oldest_queued - other.oldest_queued);
  const asking = longest.slice(0, QUEUES_EXPLAINED).map(async ({ name }) => {
    const { jobs } = await get("v1/jobs", { model: name, state: "queued", limit: 1, files: 0 }, signal);
    return [name, jobs[0]?.waiting?.detail];
  });
  return new Map((await Promise.all(asking)).filter(([, detail]) => detail));
}

function view(activity, flock, reasons) {
  const span = WINDOWS.get(activity.window);
  const choices = [...WINDOWS].map(([seconds, label]) => [label, `#/overview?window=${seconds}`, label === span]);
  return [
    heading("Overview", null, segments("Time span", choices)),
    activity.silent.length > 0 &&
      notice("waiting", "alert", `No answer from ${activity.silent.join(", ")}. The figures leave out its work.`),
    tiles(activity, flock, span),
    card("Timeline", timelineKey(), flock.length ? timeline(activity, flock) : noSheep()),
    card("Queues and latency", h("small.wide", "Medians. Latency runs from acceptance to result."),
      activity.models.length
        ? trafficTable(activity, reasons)
        : empty("jobs", `No jobs in the last ${span.replace(/^1 min/, "minute").replace(/^1 /, "")}`, firstJobAdvice())),
  ];
}

function tiles({ now, window, since, models, sheep }, flock, span) {
  const total = (name) => sum(models, (model) => model[name]);
  const [queued, done, failed] = ["queued", "done", "failed"].map(total);
  const oldest = Math.min(...models.map((model) => model.oldest_queued ?? now));
  const busy = flock.filter(({ state }) => state === "busy").length;
  const perMinute = (60 * done) / Math.max(1, Math.min(window, now - since));
  const tile = (title, href, value, unit, note, tone) =>
    h("a.card.tile", { href, key: title }, h("span", title),
      h("strong", { class: tone }, value, unit && h("small", unit)), h("small", note));
  return h("div.tiles", { key: "tiles" },
    tile("Sheep at work", "#/sheep", busy, `of ${flock.length}`,
      `Working ${percent(busyShare(sheep.flatMap(({ slices }) => slices)))} of the time`),
    tile("Queued", jobsHref({ state: "queued", items: 1 }), count(queued), null,
      queued ? `The oldest for ${duration(now - oldest)}` : "Nothing waits"),
    tile("Throughput", jobsHref({ state: "done", items: 1 }), rounded(perMinute), "a minute", `${plural(done, "job")} done in ${span}`),
    tile("Failed", jobsHref({ state: "failed", items: 1 }), count(failed), null,
      failed ? `${rounded((100 * failed) / (done + failed))}% of jobs in ${span}` : `None in ${span}`, failed > 0 && "bad"));
}
