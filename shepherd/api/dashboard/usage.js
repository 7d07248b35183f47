// Who has used the sheep, and for which models: day by day, and in all.

import { address, get } from "./api.js";
import { h, show } from "./dom.js";
import { count, duration, percent, rounded, sum } from "./format.js";
import { poll } from "./live.js";
import { hue } from "./palette.js";
import { scale } from "./plot.js";
import { may } from "./session.js";
import { probed } from "./tooltip.js";
import { card, empty, heading, jobsHref, meter, segments, table } from "./widgets.js";

const SPANS = [7, 30, 90];
const DAY = 86_400_000;
const COLOURED = 7;
const DATE = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** Sheep work side by side, so their time is in hours and never in days. */
const time = (seconds) => (seconds < 36_000 ? duration(seconds) : `${rounded(seconds / 3600)} h`);
const worked = (rows) => sum(rows, (row) => row.sheep_seconds);
const named = (name) => name ?? "No token";

export function usagePage(root, scope, query) {
  const days = SPANS.find((span) => span === Number(query.get("days"))) ?? SPANS[0];
  const by = query.get("by") === "model" || !may.read() ? "model" : "owner";
  const href = (change) => address("#/usage", { days, by, ...change });
  poll(scope, 15_000, async (signal) => {
    const first = (Math.floor(Date.now() / DAY) - days + 1) * DAY;
    const ask = async (keys) => (await get("v1/usage", { since: new Date(first).toISOString(), by: keys }, signal)).usage;
    const [daily, totals] = await Promise.all([ask(`day,${by}`), ask("owner,model")]);
    const series = ranked(totals, by);
    show(root,
      heading("Usage", !may.read() && "What this token has used.",
        segments("Time span", SPANS.map((span) => [`${span} days`, href({ days: span }), span === days]))),
      totals.length
        ? [
          tiles(totals),
          card("Sheep time by day",
            may.read() && segments("Divide by", [["Owner", href({ by: "owner" }), by === "owner"], ["Model", href({ by: "model" }), by === "model"]]),
            chart(daily, by, series, first, days)),
          card("By owner and model", null, breakdown(totals, by, series)),
        ]
        : h("div.card", empty("usage", `Nothing has run in ${days} days`, h("p", "Usage stays here after its jobs are deleted."))));
  });
}

/** The largest get a colour each, and the rest share a grey. */
function ranked(totals, by) {
  const all = [...Map.groupBy(totals, (row) => row[by])].sort(([, one], [, other]) => worked(other) - worked(one));
  const series = all.slice(0, COLOURED).map(([name], index) => ({ label: named(name), names: [name], style: hue(index) }));
  const rest = all.slice(COLOURED).map(([name]) => name);
  return rest.length ? [...series, { label: "Others", names: rest, class: "others" }] : series;
}

const tag = (series, label, value) =>
  h("span.version.tinted", { style: series.style, class: series.class, title: label }, h("span", label), value && h("strong", value));

function tiles(totals) {
  const tile = (title, value) => h("div.card.tile", { key: title }, h("span", title), h("strong", value));
  const total = (name) => sum(totals, (row) => row[name]);
  const short = (name) => (total(name) < 100_000 ? count(total(name)) : SHORT.format(total(name)));
  const tokens = (name) => (total(name) ? short(name) : "–");
  return h("div.tiles", { key: "tiles" },
    tile("Sheep time", time(worked(totals)).replace(/(\d) /g, "$1\u00a0")), tile("Jobs", short("jobs")),
    tile("Tokens in", tokens("input_tokens")), tile("Tokens out", tokens("output_tokens")));
}

function chart(daily, by, series, first, days) {
  const byDay = Map.groupBy(daily, (row) => Date.parse(row.day));
  const columns = Array.from({ length: days }, (_, index) => {
    const rows = byDay.get(first + index * DAY) ?? [];
    const parts = series.map(({ names }) => worked(rows.filter((row) => names.includes(row[by]))));
    return { date: DATE.format(first + index * DAY), parts, total: worked(rows) };
  });
  const most = Math.max(...columns.map(({ total }) => total));
  const [unit, symbol] = [[3600, "h"], [60, "min"]].find(([length]) => most >= 2 * length) ?? [1, "s"];
  const up = scale([0, most / unit || 1], true);
  const height = (seconds) => `${100 * up.share(seconds / unit)}%`;

  function describe(position) {
    const { date, parts, total } = columns[Math.min(days - 1, Math.floor(position * days))];
    return [h("strong", `${date}: ${time(total)}`), series.map((each, index) => parts[index] > 0 && tag(each, each.label, time(parts[index])))];
  }

  const every = Math.ceil(days / 7);
  const column = ({ date, parts }, index) =>
    h("div.day",
      series.map((each, at) => parts[at] > 0 && h("i.tinted", { class: each.class, style: { ...each.style, height: height(parts[at]) } })),
      (days - 1 - index) % every === 0 && h("span.x-tick", { class: (days - 1 - index) % (2 * every) > 0 && "minor" }, date));
  return h("div.plot.days", { style: { "--days": days } },
    h("div.area", probed(`Sheep time for each day, by ${by}`, describe),
      up.ticks.map((tick) => h("i.level", { style: { bottom: height(tick * unit) } }, h("span", `${count(Number(tick.toPrecision(3)))} ${symbol}`))),
      columns.map(column)),
    h("div.legend", series.map((each) => tag(each, each.label)), h("small", "Days are in UTC.")));
}

function breakdown(totals, by, series) {
  const whole = worked(totals) || 1;
  const name = (row, key) => (key === by ? tag(series.find(({ names }) => names.includes(row[by])), named(row[by])) : named(row[key]));
  const tokens = (key) => (row) => (row[key] ? count(row[key]) : "–");
  const share = ({ sheep_seconds }) => h("span.progress", meter(sheep_seconds / whole, "Share"), percent(sheep_seconds / whole));
  const columns = [
    ["Owner", (row) => [name(row, "owner"), h("small.narrow", name(row, "model"))], "id"],
    ["Model", (row) => name(row, "model"), "wide"],
    ["Share", share, "grow wide"],
    ["Sheep time", (row) => time(row.sheep_seconds), "number"],
    ["Jobs", (row) => h("a", { href: jobsHref({ owner: row.owner, model: row.model, items: 1 }) }, count(row.jobs)), "number"],
    ["Tokens in", tokens("input_tokens"), "number wide"],
    ["Tokens out", tokens("output_tokens"), "number wide"],
  ];
  return table(columns, totals, (row) => JSON.stringify([row.owner, row.model]));
}
