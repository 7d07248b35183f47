// A task's graphs, live while it runs.

import { jobPath, request } from "./api.js";
import { h, show } from "./dom.js";
import { poll } from "./live.js";
import { plot } from "./plot.js";
import { button, card, notice, prose } from "./widgets.js";

export function followGraphs(root, id, running, scope) {
  const logarithmic = new Set();
  let graphs, labels, note;

  function figure(graph, index) {
    const log = logarithmic.has(index);
    const toggle = () => {
      if (!logarithmic.delete(index)) logarithmic.add(index);
      draw();
    };
    return h("figure",
      h("figcaption", h("h3", graph.name), button("Log scale", toggle, { kind: "small", "aria-pressed": String(log) })),
      plot(graph, labels, log));
  }

  function draw() {
    const content = h("div.graphs", note && notice("waiting", "alert", prose(note)), graphs.map(figure));
    show(root, (graphs.length > 0 || note) && card("Graphs", null, content));
  }

  poll(scope, 2000, async (signal) => {
    const reply = await request(jobPath(id, "/graphs"), { signal });
    [graphs, note] = [await reply.json(), reply.headers.get("Shepherd-Note")];
    labels = [...new Set(graphs.flatMap(({ series }) => series.map(({ label }) => label)))];
    draw();
    return running;
  });
}
