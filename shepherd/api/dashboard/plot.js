// A line plot. The lines are stretched to fit and the labels are plain text, so it is sharp at any width.

import { h, svg } from "./dom.js";
import { hue } from "./palette.js";
import { probed } from "./tooltip.js";

const COLUMNS = 1000;

function figure(number) {
  const magnitude = Math.abs(number);
  const value = Number.isInteger(number) ? number : Number(number.toPrecision(5));
  return magnitude && (magnitude < 1e-3 || magnitude >= 1e7) ? Number(value.toPrecision(3)).toExponential() : String(value);
}

/** A series is coloured by its place among `labels`, so it looks the same in all of a job's plots. */
export function plot({ name, x_axis, y_axis, series }, labels, logarithmic) {
  const height = (y) => (y == null ? NaN : logarithmic ? Math.log10(y) : y);
  const lines = series.map(({ label, x, y }) => {
    const points = x.map((across, index) => ({ x: across, y: height(y[index]), value: y[index] }));
    return { label, style: hue(labels.indexOf(label)), points, drawn: points.filter(isDrawn) };
  });
  const all = lines.flatMap((line) => line.drawn);
  if (!all.length) return h("p.faint", logarithmic ? "No value is above zero." : "No points yet.");
  const [across, up] = [scale(all.map(({ x }) => x), false), scale(all.map(({ y }) => y), true)];
  const tag = ({ label, style }, value) =>
    h("span.version.tinted", { style }, h("span", label), value != null && h("strong", figure(value)));

  function describe(position) {
    const distance = (point) => Math.abs(across.share(point.x) - position);
    const nearest = (points) => points.reduce((best, point) => (distance(point) < distance(best) ? point : best), points[0]);
    const { x } = nearest(all);
    const values = lines.map((line) => line.drawn.length > 0 && tag(line, nearest(line.drawn).value));
    return [h("small", `${x_axis ?? ""} ${figure(x)}`), values.slice(0, 12)];
  }

  const level = (tick) => ({ style: { bottom: `${100 * up.share(tick)}%` } });
  const levelName = (tick) => figure(logarithmic ? Number((10 ** tick).toPrecision(3)) : tick);
  return h("div.plot",
    h("small.y-name", y_axis),
    h("div.area", probed(`${name}: ${y_axis} against ${x_axis}`, describe),
      up.ticks.map((tick) => h("i.level", level(tick), h("span", levelName(tick)))),
      across.ticks.map((tick) => h("span.x-tick", { style: { left: `${100 * across.share(tick)}%` } }, figure(tick))),
      svg("svg", { viewBox: `0 0 ${COLUMNS} 1000`, preserveAspectRatio: "none" },
        lines.map(({ drawn, style, points }) =>
          svg("path.tinted", { class: drawn.length === 1 && "lone", style, d: path(points, across, up) })))),
    h("small.x-name", x_axis),
    h("div.legend", lines.map((line) => tag(line, line.drawn.at(-1)?.value))));
}

const isDrawn = ({ x, y }) => Number.isFinite(x) && Number.isFinite(y);

/** Ticks at round numbers. With `widen`, the range grows to the ticks around it. */
export function scale(values, widen) {
  let low = values.reduce((one, other) => Math.min(one, other));
  let high = values.reduce((one, other) => Math.max(one, other));
  if (high - low <= Math.abs(high) * 1e-9) {
    const margin = Math.abs(high) / 10 || 1;
    [low, high] = [low - margin, high + margin];
  }
  const rough = high / 5 - low / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const [first, last] = widen ? [Math.floor(low / step), Math.ceil(high / step)] : [Math.ceil(low / step), Math.floor(high / step)];
  if (widen) [low, high] = [first * step, last * step];
  const ticks = Array.from({ length: Math.min(12, last - first + 1) }, (_, index) => (first + index) * step);
  return { ticks, share: (value) => (value - low) / (high - low) };
}

/** A missing value breaks the line. Of the points in one column only the extremes and the last are drawn. */
function path(points, across, up) {
  const columns = [];
  let broken = true;
  for (const point of points) {
    if (!isDrawn(point)) {
      broken = true;
      continue;
    }
    const [x, y] = [Math.round(COLUMNS * across.share(point.x)), Math.round(1000 * (1 - up.share(point.y)))];
    const column = columns.at(-1);
    if (!broken && column.x === x) Object.assign(column, { top: Math.min(column.top, y), bottom: Math.max(column.bottom, y), y });
    else columns.push({ move: broken ? "M" : "L", x, top: y, bottom: y, y });
    broken = false;
  }
  return columns.map(({ move, x, top, bottom, y }) => `${move}${x} ${top}V${bottom}V${y}`).join("");
}
