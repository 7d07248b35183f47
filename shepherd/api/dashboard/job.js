// One job's page: keeps its parts current.

import { events, jobPath, request } from "./api.js";
import { h, show } from "./dom.js";
import { filesCard } from "./files.js";
import { followGraphs } from "./graphs.js";
import { jobAside, jobHeading, jobNotices } from "./job-summary.js";
import { jsonView, parseExactly } from "./json.js";
import { poll, succession } from "./live.js";
import { logView } from "./log.js";
import { card, empty, prose } from "./widgets.js";

const EMITTED_KEPT = 100;
const EMITTED_LENGTH = 4000;

export function jobPage(root, scope, id) {
  const [top, outputs, graphs, emitted, log, inputs, aside] = Array.from({ length: 7 }, () => h("div.stack"));
  const parts = [top, h("div.columns", h("div.stack", outputs, graphs, emitted, log, inputs), aside)];
  const [nextPhase, nextInputs] = [succession(scope), succession(scope)];
  const drawnFrom = {};
  let job;

  function whenChanged(part, value, redraw) {
    if (drawnFrom[part] === JSON.stringify(value)) return;
    drawnFrom[part] = JSON.stringify(value);
    redraw();
  }

  const draw = () => {
    show(top, jobHeading(job, refresh), jobNotices(job));
    show(aside, jobAside(job));
  };

  // The job is always read from one place, so an older state never replaces a newer one. Events only hurry that.
  const refresh = poll(scope, 2000, async (signal) => {
    try {
      job = parseExactly(await (await request(jobPath(id), { signal })).text());
    } catch (error) {
      if (![400, 404].includes(error.status)) throw error;
      nextPhase();
      const back = h("a.button", { href: "#/jobs" }, "Show all jobs");
      root.replaceChildren(empty("search", "There is no such job", h("p", prose(error.message)), back));
      return false;
    }
    if (root.firstChild !== top) root.replaceChildren(...parts);
    draw();
    // Inputs change too: a job that waits for another gets them when that one is done.
    whenChanged("inputs", job.inputs, () => inputs.replaceChildren(...filesCard(job, "inputs", nextInputs())));
    whenChanged("phase", [job.state, job.started_at, job.finished_at], () => enterPhase(nextPhase()));
  });

  function enterPhase(signal) {
    const running = job.state === "running";
    outputs.replaceChildren(...filesCard(job, "outputs", signal));
    log.replaceChildren();
    if (job.started_at) {
      const { screen, tools } = logView(jobPath(id, "/logs"), signal, { follow: running });
      log.append(card("Log", tools, screen));
    }
    followGraphs(graphs, id, running, signal);
    if (job.finished_at) return;
    emitted.replaceChildren();
    followEvents(signal);
  }

  function followEvents(phaseScope) {
    const list = h("div.emitted", { tabindex: 0 });
    let last = null;
    poll(phaseScope, 1000, async (signal) => {
      const headers = last ? { "Last-Event-ID": last } : {};
      const reply = await request(jobPath(id, "/events"), { headers, signal });
      for await (const { event, data, id: position } of events(reply)) {
        last = position ?? last;
        if (event === "state") refresh();
        if (event === "progress") showProgress(JSON.parse(data).progress);
        if (event === "output") showEmitted(list, data);
      }
    });
  }

  let frame = 0;
  function showProgress(progress) {
    job.progress = progress;
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(draw);
  }

  function showEmitted(list, data) {
    if (!list.isConnected) emitted.append(card("Live output", h("small", "Newest first"), list));
    list.prepend(data.length > EMITTED_LENGTH ? h("pre", `${data.slice(0, EMITTED_LENGTH)}…`) : jsonView(data, false));
    list.children[EMITTED_KEPT]?.remove();
  }
}
