// The end of a log, kept current, and shown as a terminal would leave it.

import { request, textChunks } from "./api.js";
import { h, show } from "./dom.js";
import { downloadLink } from "./download.js";
import { poll } from "./live.js";

const LINES = 2000;
const CHARACTERS = 200_000;
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))/g;
const CONTROLS = /[\0-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

/** A progress bar redraws its line after a carriage return, so only the last drawing counts. */
const lastDrawing = (line) => line.split("\r").findLast(Boolean) ?? "";
const plain = (text) => text.replace(ESCAPES, "").split("\n").map(lastDrawing).join("\n").replace(CONTROLS, "\ufffd");

/** With `follow` the log is streamed; with `repeat` it is read again and again; otherwise once. */
export function logView(path, scope, { follow = false, repeat = false }) {
  const screen = h("pre.log", { tabindex: 0, "aria-label": "Log text" });
  const status = h("small");
  let text = "";
  let timer = null;

  function draw() {
    timer = null;
    const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 24;
    const lines = plain(text).split("\n");
    show(screen, lines.slice(-LINES - 1).join("\n") || h("span.faint", follow ? "Nothing printed yet." : "Nothing was printed."));
    show(status, (lines.length > LINES || text.length === CHARACTERS) && "Only the end is shown. ", follow && "Following…");
    if (atEnd) screen.scrollTop = screen.scrollHeight;
  }

  poll(scope, 2000, async (signal) => {
    const reply = await request(path, { query: { tail: LINES, follow: follow ? 1 : null }, signal });
    text = "";
    if (follow) timer ??= setTimeout(draw, 100);
    for await (const chunk of textChunks(reply)) {
      text = (text + chunk).slice(-CHARACTERS);
      if (follow) timer ??= setTimeout(draw, 100);
    }
    draw();
    return follow || repeat;
  });
  return { screen, tools: h("div.actions.log-tools", status, downloadLink(path, "log.txt", "Download the log")) };
}
