// The dialog that submits a job.

import { get, upload } from "./api.js";
import { field, openForm } from "./dialog.js";
import { h, show } from "./dom.js";
import { size } from "./format.js";
import { icon } from "./icons.js";
import { may } from "./session.js";
import { jobHref, meter } from "./widgets.js";

/** Every way to name each model: bare, with a version and with an alias. */
export const references = (models) =>
  models.flatMap(({ name, versions, aliases }) => [
    name,
    ...versions.map((version) => `${name}:${version}`),
    ...Object.keys(aliases).filter((alias) => alias !== "default").map((alias) => `${name}@${alias}`),
  ]);

function body(files, text) {
  if (files.length < 2) return files[0] ?? text;
  const parts = new FormData();
  for (const file of files) parts.append(file.name, file);
  return parts;
}

export function openSubmit(model = "") {
  const known = h("datalist", { id: "known-models" });
  const name = h("input", {
    name: "model", value: model, list: known.id, required: true, autofocus: true, autocomplete: "off",
    autocapitalize: "none", spellcheck: "false", placeholder: "name, or name:version",
  });
  const picker = h("input", { type: "file", multiple: true, "aria-label": "Files", onchange: describeFiles });
  const chosen = h("span");
  const text = h("textarea", { rows: 2, placeholder: "Text to send as the input" });
  const textField = field("Or type the input", text);
  const progress = h("div");

  function describeFiles() {
    const files = [...picker.files];
    const names = files.slice(0, 5).map((file) => h("span", h("strong", file.name), ` ${size(file.size)}`));
    show(chosen, files.length ? names : "Drop files here, or choose some", files.length > 5 && `and ${files.length - 5} more`);
    textField.hidden = files.length > 0;
  }

  describeFiles();
  openForm({
    title: "Submit a job",
    verb: "Submit",
    working: "Sending…",
    content: [
      field("Model", name), known,
      h("div.field", h("div.drop", icon("upload"), chosen, picker),
        h("small", "One file becomes the input named ", h("code", "input"), ". Several keep their own names.")),
      textField,
      h("div.pair",
        field("Parameters", h("input.mono", { name: "params", placeholder: '{"language": "cs"}', spellcheck: "false" })),
        field("Priority", h("input", { name: "priority", type: "number", min: -1000, max: 1000, placeholder: 0 }))),
      progress,
    ],
    async act(options, signal) {
      const query = { ...options, model: options.model.trim(), params: options.params.trim() };
      const onProgress = (share) => show(progress, meter(share, "Upload"));
      const sending = upload("v1/jobs", query, body(picker.files, text.value), onProgress, signal);
      location.hash = jobHref((await sending.finally(() => show(progress))).id);
    },
  });
  if (may.read()) {
    const suggest = ({ models }) => show(known, references(models).map((value) => h("option", { value })));
    get("v1/models").then(suggest, () => {}); // Without suggestions, the name can still be typed.
  }
}
