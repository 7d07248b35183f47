// Numbers and times, as people read them.

export const count = (number) => number.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
export const rounded = (number) => count(Number(number.toFixed(number < 9.95 ? 1 : 0)));

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 0.9995) return `${rounded(Math.max(0, seconds) * 1000)} ms`;
  if (seconds < 59.5) return `${rounded(seconds)} s`;
  const whole = Math.round(seconds);
  const [days, hours, minutes] = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60].map(Math.floor);
  if (days) return `${days} d ${hours} h`;
  return hours ? `${hours} h ${minutes} min` : `${minutes} min ${whole % 60} s`;
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${rounded(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

let skew = 0;

/** Ages go by the node's clock where this machine's is plainly another. A `Date` header has whole seconds. */
export function noteNodeTime(date) {
  const ahead = Date.parse(date) + 500 - Date.now();
  skew = Math.abs(ahead) > 3000 ? ahead : 0;
}

/** Seconds from one RFC 3339 time to another, or to now. */
export const between = (start, end) => ((end ? Date.parse(end) : Date.now() + skew) - Date.parse(start)) / 1000;

export function ago(time) {
  const seconds = between(time);
  if (seconds < 2) return "just now";
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [length, unit] = units.find(([length]) => seconds >= length);
  return `${Math.floor(seconds / length)} ${unit} ago`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export const clock = (unixSeconds) => CLOCK.format(unixSeconds * 1000);
export const moment = (time) => DATE.format(Date.parse(time));

/** The middle of a long id says the least. */
export const shortId = (id) => (id.length > 30 ? `${id.slice(0, 16)}…${id.slice(-12)}` : id);
