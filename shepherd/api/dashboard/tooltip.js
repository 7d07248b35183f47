// The box that says what is under the pointer in a chart. The arrow keys move it too.

import { h, show } from "./dom.js";

const box = h("div.tooltip", { role: "status", hidden: true });
const hide = () => (box.hidden = true);
const STEP = 1 / 60;
let position = 1;

document.body.append(box);
addEventListener("hashchange", hide);
addEventListener("wheel", hide);

/** The attributes of a chart, where `describe(share of its width)` says what is there. */
export function probed(label, describe) {
  function point(chart, share) {
    position = Math.min(1, Math.max(0, share));
    const content = describe(position);
    box.hidden = !content;
    show(box, content);
    const { left, width, top, bottom } = chart.getBoundingClientRect();
    const x = Math.min(left + position * width - box.offsetWidth / 2, innerWidth - box.offsetWidth - 8);
    const above = top - box.offsetHeight - 6;
    box.style.translate = `${Math.max(8, x)}px ${above > 0 ? above : bottom + 6}px`;
    document.body.style.setProperty("--probe", `${100 * position}%`); // An update would clear it on the chart.
  }
  return {
    class: "probed", role: "img", tabindex: 0, "aria-label": label, onpointerleave: hide, onblur: hide,
    onpointermove({ currentTarget: chart, clientX }) {
      const { left, width } = chart.getBoundingClientRect();
      point(chart, (clientX - left) / width);
    },
    onkeydown(event) {
      const to = { ArrowLeft: position - STEP, ArrowRight: position + STEP, Home: 0, End: 1 }[event.key];
      if (event.key === "Escape") hide();
      if (to === undefined) return;
      event.preventDefault();
      point(event.currentTarget, to);
    },
  };
}
