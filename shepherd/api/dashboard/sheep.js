// The flock: what each sheep holds, its log, and draining it.

import { get, post, sheepPath } from "./api.js";
import { confirm, openDialog } from "./dialog.js";
import { h, show } from "./dom.js";
import { count, percent } from "./format.js";
import { poll } from "./live.js";
import { logView } from "./log.js";
import { may } from "./session.js";
import { busyShare, sheepName } from "./timeline.js";
import { button, card, empty, facts, heading, jobLink, meter, prose, sheepBadge, toastError, versionTag } from "./widgets.js";

export const noSheep = () =>
  empty("sheep", "No sheep", h("p", prose("Add `pools` to this node's config and reload it, or start a node that has some.")));

export function sheepPage(root, scope) {
  const refresh = poll(scope, 1500, async (signal) => {
    const [{ sheep: flock }, activity, { jobs }] = await Promise.all([
      get("v1/sheep", {}, signal),
      get("v1/activity", {}, signal),
      get("v1/jobs", { state: "running", limit: 200, files: 0 }, signal),
    ]);
    const cards = flock.map((sheep) => {
      const slices = activity.sheep.find(({ node, id }) => node === sheep.node && id === sheep.id)?.slices;
      const job = jobs.findLast((job) => job.node === sheep.node && job.sheep === sheep.id);
      return sheepCard(sheep, sheepName(sheep, flock), slices, job, refresh);
    });
    show(root, heading("Sheep"), flock.length ? h("div.grid", { key: "flock" }, cards) : h("div.card", noSheep()));
  });
}

function sheepCard(sheep, name, slices, job, refresh) {
  const none = () => h("span.faint", "–");
  const openLog = () => {
    const { dialog, signal } = openDialog(`Log of ${name}`, null, "broad");
    const { screen, tools } = logView(sheepPath(sheep, "/logs"), signal, { repeat: true });
    dialog.querySelector("h2").after(tools);
    dialog.append(screen);
  };
  const drain = () =>
    confirm(`Drain ${name}?`, "It finishes its job, stops its runners, and takes no more jobs until you resume it.", "Drain",
      () => post(sheepPath(sheep, "/drain")).then(refresh));
  const resume = () => post(sheepPath(sheep, "/resume")).then(refresh, toastError);
  const busy = slices && busyShare(slices);
  return card(name, sheepBadge(sheep),
    facts([
      ["Version", sheep.model ? versionTag(sheep.model) : none()],
      ["Job", job ? jobLink(job.id) : none()],
      ["Parked", sheep.parked.length ? h("div.legend", sheep.parked.map((version) => versionTag(version))) : none()],
      ["Working, in 5 min", slices && h("span.progress", meter(busy, "Share of time spent working"), percent(busy))],
      ["Pool", `${sheep.pool} on ${sheep.node}`],
      ["GPUs", sheep.gpus.length > 0 && h("code", sheep.gpus.join(", "))],
      ["Cold starts", count(sheep.loads)],
    ]),
    h("footer",
      button("Log", openLog),
      may.drain() && (sheep.state === "draining" ? button("Resume", resume, { kind: "primary" }) : button("Drain", drain))));
}
