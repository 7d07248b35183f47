// A job's inputs or outputs, each of which opens to a preview.

import { filePath } from "./api.js";
import { h } from "./dom.js";
import { downloadLink } from "./download.js";
import { count, plural, size, sum } from "./format.js";
import { preview } from "./preview.js";
import { button, card, prose } from "./widgets.js";

const AT_ONCE = 100;
const OPENED = 3;

/** A list of one card, or of none if there are no such files. */
export function filesCard(job, side, scope) {
  const files = job[side].toSorted((one, other) => (other.name === "output") - (one.name === "output"));
  if (!files.length) return [];
  const list = h("div");
  const more = h("footer");

  function showMore() {
    const first = list.childElementCount;
    const entries = files.slice(first, first + AT_ONCE);
    list.append(...entries.map((file, index) => entry(filePath(job.id, side, file.name), file, first + index < OPENED, scope)));
    const left = files.length - list.childElementCount;
    if (left) more.replaceChildren(button(`Show more (${count(left)} left)`, showMore));
    else more.remove();
  }

  const total = h("small", `${plural(files.length, "file")}, ${size(sum(files, (file) => file.size))}`);
  const element = card(side === "inputs" ? "Inputs" : "Outputs", total, list, more);
  showMore();
  return [element];
}

function entry(path, file, open, scope) {
  const content = h("div.preview");
  const load = async () => {
    if (content.firstChild) return;
    content.append(h("p", "Loading…"));
    content.replaceChildren(await preview(path, file, scope).catch((error) => h("p", prose(error.message))));
  };
  return h("div.file",
    h("details", { open, ontoggle: load },
      h("summary", h("bdi.mono", file.name), h("small.wide", file.content_type), h("small", size(file.size))), content),
    downloadLink(path, file.name, `Download ${file.name}`));
}
