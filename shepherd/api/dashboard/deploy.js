// The dialogs that move an alias.

import { post } from "./api.js";
import { confirm, field, openForm } from "./dialog.js";
import { h } from "./dom.js";
import { toast } from "./widgets.js";

const SECONDS_TO_WAIT = 20;

export function openDeploy({ name, versions }, refresh) {
  const choices = versions.toReversed().map((version) => h("option", version));
  openForm({
    title: `Deploy ${name}`,
    verb: "Deploy",
    working: "Loading the version…",
    content: [
      h("div.pair",
        field("Version", h("select", { name: "version", required: true, autofocus: true }, choices)),
        field("Alias", h("input", { name: "alias", value: "default", required: true }))),
      field("Share of jobs, in percent", h("input", { name: "weight", type: "number", min: 1, max: 100, value: 100, required: true }),
        "Under 100 it is a canary, which is withdrawn if it fails much more often than the stable version."),
      field("Smoke test", h("input.mono", { name: "smoke", placeholder: "A job's id (optional)", autocomplete: "off" }),
        "That job's inputs must succeed on this version before the alias moves."),
    ],
    async act({ smoke, ...fields }) {
      const body = { model: name, ...fields, smoke: smoke.trim() || null };
      const { state, version, alias, weight } = await post("v1/deployments", body, { wait: SECONDS_TO_WAIT }).finally(refresh);
      const outcomes = {
        live: `gets ${weight}% of the jobs for \`@${alias}\``,
        loading: "is still loading. The list of deployments will show how it ends",
      };
      toast(`\`${name}:${version}\` ${outcomes[state] ?? `is ${state.replace("_", " ")}`}.`);
    },
  });
}

export function openRollback(model, alias, refresh) {
  const explanation = `This undoes the latest deployment to \`${model}@${alias}\`, at once. Its queued jobs move with it.`;
  confirm(`Roll back ${model}?`, explanation, "Roll back", async () => {
    const { versions } = await post("v1/rollbacks", { model, alias });
    toast(`\`${model}@${alias}\` is back at version ${Object.keys(versions).join(" and ")}.`);
    refresh();
  });
}
