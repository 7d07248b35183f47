// A row for each sheep: which version it held, and whether it was loading, working or idle.

import { h, svg } from "./dom.js";
import { clock, duration, percent, sum } from "./format.js";
import { tint } from "./palette.js";
import { probed } from "./tooltip.js";
import { sheepBadge, versionTag } from "./widgets.js";

const TICKS = { 60: 10, 300: 60, 900: 180, 3600: 600 };
const length = (slice) => slice.end - slice.start;
const same = (one, other) => one.node === other.node && one.id === other.id;

/** Of the time that these slices cover, the share spent on jobs. */
export function busyShare(slices) {
  const total = sum(slices, length);
  return total && sum(slices, (slice) => slice.busy * length(slice)) / total;
}

/** Among several nodes, an id alone may not say which sheep is meant. */
export const sheepName = (sheep, flock) =>
  flock.some((other) => other.node !== sheep.node) ? `${sheep.node}.${sheep.id}` : sheep.id;

export function timeline(activity, flock) {
  const start = activity.now - activity.window;
  const share = (time) => Math.min(1, Math.max(0, (time - start) / activity.window));
  const every = TICKS[activity.window];
  const ticks = [];
  for (let time = Math.ceil(start / every) * every; time < activity.now; time += every) ticks.push(time);
  const at = (time) => ({ key: time, style: { left: `${100 * share(time)}%` } });

  const row = (sheep) => {
    const slices = activity.sheep.find((other) => same(sheep, other))?.slices ?? [];
    const name = sheepName(sheep, flock);
    const busy = percent(busyShare(slices));
    const describe = (position) => {
      const time = start + position * activity.window;
      return describeSlice(slices.findLast((slice) => slice.start <= time));
    };
    return h("div.lane", { key: name },
      h("div.who", h("div", h("strong", { title: name }, name), h("small", sheep.model ?? "no version")), sheepBadge(sheep)),
      h("div.track", probed(`${name} was working ${busy} of the time`, describe),
        ticks.map((time) => h("i.rule", at(time))), turns(slices).map((turn) => drawTurn(turn, share))),
      h("div.share", h("strong", slices.length ? busy : "–"), h("small", "working")));
  };
  const label = (time) => (every < 60 ? clock(time) : clock(time).slice(0, 5));
  const fits = (time) => share(time) > 0.02 && share(time) < 0.94;
  const versions = new Set(activity.sheep.flatMap(({ slices }) => slices.map((slice) => slice.model)).filter(Boolean));
  const tags = [...versions].sort().map((version) => versionTag(version));
  return h("div.timeline", { key: "timeline" },
    flock.map(row),
    h("div.lane.axis", h("div.track", ticks.filter(fits).map((time) => h("span", at(time), label(time))), h("b", "now"))),
    h("div.legend", tags));
}

export const timelineKey = () =>
  h("div.key", ["loading", "working", "idle"].map((kind) => h("span", h("i", { class: kind }), kind)));

/** A turn is the slices from a version's load to its leaving. */
function turns(slices) {
  const found = [];
  slices.forEach((slice, index) => {
    if (!slice.model) return;
    if (slices[index - 1]?.model === slice.model) found.at(-1).push(slice);
    else found.push([slice]);
  });
  return found;
}

function drawTurn(slices, share) {
  const { model, start } = slices[0];
  const span = slices.at(-1).end - start || 1;
  const x = (time) => ((100 * (time - start)) / span).toFixed(2);
  const width = share(start + span) - share(start);
  const outline = slices.map((slice) => `V${(1 - slice.busy).toFixed(2)}H${x(slice.end)}`).join("");
  const hatch = (slice) => h("i.loading", { style: { left: `${x(slice.start)}%`, right: `${100 - x(slice.end)}%` } });
  return h("div.turn.tinted", { style: { ...tint(model), left: `${100 * share(start)}%`, width: `${100 * width}%` } },
    h("span", model),
    h("div.band",
      slices.filter((slice) => slice.state !== "serving").map(hatch),
      svg("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none" }, svg("path", { d: `M0 1${outline}V1Z` }))));
}

function describeSlice(slice) {
  if (!slice) return null;
  const serving = { 0: "Idle", 1: "Working" }[slice.busy] ?? `Working ${percent(slice.busy)} of the time`;
  const doing = { serving, loading: "Loading", stopping: "Parking or stopping a runner" }[slice.state];
  return [
    slice.model && versionTag(slice.model),
    h("strong", doing ?? "Nothing loaded"),
    h("small", `${clock(slice.start)}, for ${duration(length(slice))}`),
  ];
}
