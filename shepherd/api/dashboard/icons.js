// Line icons on a grid of 16.

import { svg } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";
const PATHS = {
  overview: "M2 3.5h7M5 8h9M2 12.5h5M10.5 12.5H14M12 3.5h2",
  groups: "M8 2 2 5l6 3 6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  jobs: "M5.5 4H14M5.5 8H14M5.5 12H14M2.2 4h.1M2.2 8h.1M2.2 12h.1",
  models: "M8 1.8l5.5 3v6.4L8 14.2l-5.5-3V4.8zM2.6 4.9L8 8l5.4-3.1M8 8v6",
  sheep: "M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5",
  usage: "M3 13.5V8.5M6.3 13.5v-11M9.7 13.5v-7M13 13.5v-3.5",
  chat: "M2 2.8h12v8H7.2L4.2 13.5v-2.7H2z",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  theme: `${RING}M8 2v12M8 5h5.3M8 8h6M8 11h5.3`,
  keys: "M1.5 4h13v8h-13zM4.2 6.6h.1M6.7 6.6h.1M9.2 6.6h.1M11.7 6.6h.1M5 9.6h6",
  leave: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3l-3 3",
  download: "M8 2v8M4.8 7L8 10.2L11.2 7M2.5 13.5h11",
  upload: "M8 10.5v-8M4.8 5.5L8 2.3l3.2 3.2M2.5 13.5h11",
  retry: "M2.5 2.5V6H6M2.8 6A5.6 5.6 0 1 1 2.6 9.5",
  trash: "M2.5 4h11M6 4V2.2h4V4M4 4l.6 9.8h6.8L12 4",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  clock: `${RING}M8 4.7V8l2.2 1.4`,
  check: `${RING}M5.4 8.2l1.8 1.8l3.4-3.7`,
  search: "M7 2.2a4.8 4.8 0 1 0 0 9.6a4.8 4.8 0 1 0 0-9.6M10.6 10.6L14 14",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
