// Queue depth, throughput and latency for each model.

import { h, svg } from "./dom.js";
import { clock, count, duration, plural } from "./format.js";
import { probed } from "./tooltip.js";
import { jobsHref, prose, table } from "./widgets.js";

/** `reasons` says, by model, why a job of its queue waits. */
export function trafficTable(activity, reasons) {
  const spread = (times) => (times ? [duration(times.p50), h("small", `p95 ${duration(times.p95)}`)] : "–");
  const link = (model, state, number, tone) =>
    number ? h("a", { class: tone, href: jobsHref({ model: model.name, state, items: 1 }) }, count(number)) : h("span.faint", 0);
  const name = (model) => [
    h("a.name", { href: jobsHref({ model: model.name }) }, model.name),
    reasons.has(model.name) && h("small.why", { title: reasons.get(model.name) }, prose(reasons.get(model.name))),
  ];
  const queue = (model) => [
    link(model, "queued", model.queued, "waiting"),
    model.queued > 0 && h("small", `oldest ${duration(activity.now - model.oldest_queued)}`),
  ];
  const columns = [
    ["Model", name, "grow"],
    ["Queued", queue, "number"],
    ["Latency", (model) => spread(model.latency), "number"],
    ["Run time", (model) => spread(model.run), "number wide"],
    ["Done", (model) => link(model, "done", model.done), "number wide"],
    ["Failed", (model) => link(model, "failed", model.failed, "bad"), "number wide"],
    ["Jobs finished", (model) => bars(model, activity), "wide"],
    ["Median latency", (model) => trend(model, activity), "wide"],
  ];
  return table(columns, activity.models, (model) => model.name);
}

function chart(label, { steps }, { now, step }, ...marks) {
  const describe = (position) => {
    const index = Math.min(steps.length - 1, Math.floor(position * steps.length));
    const { done, failed, p50 } = steps[index];
    return [
      h("strong", `${plural(done, "job")} done`, failed > 0 && `, ${count(failed)} failed`),
      p50 != null && h("span", `Median latency ${duration(p50)}`),
      h("small", `${clock((Math.floor(now / step) - steps.length + 1 + index) * step)}, for ${duration(step)}`),
    ];
  };
  const box = { viewBox: `0 0 ${steps.length} 1`, preserveAspectRatio: "none" };
  return h("div.spark", probed(label, describe), svg("svg", box, marks));
}

function bars(model, activity) {
  const most = Math.max(1, ...model.steps.map(({ done, failed }) => done + failed));
  const stacks = (height) =>
    model.steps.map((step, x) => (height(step) ? `M${x} 1v${-Math.max(0.06, height(step) / most)}h.7V1z` : "")).join("");
  return chart(`Jobs of ${model.name} finished over time`, model, activity,
    svg("path.finished", { d: stacks(({ done, failed }) => done + failed) }),
    svg("path.failed", { d: stacks(({ failed }) => failed) }));
}

function trend(model, activity) {
  const slowest = Math.max(...model.steps.map(({ p50 }) => p50 ?? 0)) || 1;
  const pen = (x) => (model.steps[x - 1]?.p50 == null ? "M" : "L"); // The line breaks where nothing finished.
  const point = ({ p50 }, x) => (p50 == null ? "" : `${pen(x)}${x + 0.5} ${0.94 - (0.88 * p50) / slowest}h0`);
  return chart(`Median latency of ${model.name} over time`, model, activity,
    svg("path.trend", { d: model.steps.map(point).join("") }));
}
