// Each model's versions, where its aliases point, and the history of deployments.

import { get } from "./api.js";
import { openDeploy, openRollback } from "./deploy.js";
import { openDialog } from "./dialog.js";
import { h, show } from "./dom.js";
import { count, duration, rounded } from "./format.js";
import { poll } from "./live.js";
import { tint } from "./palette.js";
import { may } from "./session.js";
import { openSubmit } from "./submit.js";
import { badge, button, card, empty, heading, jobsHref, prose, table, versionTag, when } from "./widgets.js";

const VERSIONS_SHOWN = 12;
const DEPLOYMENTS_SHOWN = 30;

export function modelsPage(root, scope) {
  const refresh = poll(scope, 3000, async (signal) => {
    const [{ models }, { deployments }, { canaries }] = await Promise.all([
      get("v1/models", {}, signal),
      get("v1/deployments", { limit: DEPLOYMENTS_SHOWN }, signal),
      get("v1/canaries", {}, signal),
    ]);
    show(root,
      heading("Models"),
      models.length ? h("div.grid", { key: "models" }, models.map((model) => modelCard(model, deployments, canaries, refresh))) : noModels(),
      models.length + deployments.length > 0 && card("Deployments", null, history(deployments)));
  });
}

const noModels = () =>
  h("div.card", empty("models", "No models yet",
    h("p", prose("A version is a folder `NAME/VERSION` in a pool's `models_dir`, or an image. Start one with:")),
    h("pre", "shepherd init models/hello/1"),
    h("p", "It appears here within seconds.")));

function modelCard(model, deployments, canaries, refresh) {
  const { name, versions, aliases, queued } = model;
  // An alias that only its first use has set has nothing to undo. A full list may leave its deployment out.
  const mayUndo = (alias) =>
    deployments.length === DEPLOYMENTS_SHOWN ||
    deployments.some((each) => each.model === name && each.alias === alias && each.state === "live");
  const tag = (version, label = version) => versionTag(`${name}:${version}`, label);
  const alias = ([alias, shares]) => {
    const parts = Object.entries(shares);
    const part = ([version, share]) => h("i.tinted", { style: { ...tint(`${name}:${version}`), "flex-grow": share } });
    return h("div.alias", { key: alias },
      h("code", `@${alias}`),
      h("div.legend", parts.map(([version, share]) => tag(version, share < 100 ? `${version} · ${share}%` : version))),
      may.deploy() && mayUndo(alias) &&
        button("Roll back", () => openRollback(name, alias, refresh), { kind: "small", symbol: "retry" }),
      h("div.split", parts.map(part)),
      canaries.filter((each) => each.model === name && each.alias === alias).map(versus));
  };
  const older = versions.length - VERSIONS_SHOWN;
  return card(name,
    h("a", { href: jobsHref({ model: name }), class: queued > 0 && "waiting" }, queued ? `${count(queued)} queued` : "Jobs"),
    h("div.body",
      h("div.chips", h("small", "Versions"), older > 0 && h("small", `${older} older,`),
        versions.slice(-VERSIONS_SHOWN).map((version) => h("code", version))),
      Object.entries(aliases).map(alias),
      !aliases.default && h("small", prose("`@default` is set by the first deployment, or the first job for the bare name."))),
    may.submit() && h("footer",
      button("Submit a job", () => openSubmit(name)),
      may.deploy() && button("Deploy", () => openDeploy(model, refresh), { symbol: "upload" })));
}

/** The latest jobs of each side, by which the canary is judged. */
function versus({ stable, canary }) {
  const rate = ({ jobs, failed }) => failed / (jobs || 1);
  const failures = (side) =>
    side.jobs ? h("span", { class: side === canary && rate(canary) > rate(stable) && "bad" }, `${rounded(100 * rate(side))}%`) : "–";
  const rows = [
    ["Latest jobs", ({ jobs }) => count(jobs)],
    ["Failed", failures],
    ["Median run", ({ run }) => duration(run?.p50)],
    ["p95 run", ({ run }) => duration(run?.p95)],
  ];
  const columns = [
    ["", ([title]) => title],
    ["Stable", ([, cell]) => cell(stable), "number"],
    ["Canary", ([, cell]) => cell(canary), "number"],
  ];
  return h("div.versus", table(columns, rows, ([title]) => title));
}

function history(deployments) {
  if (!deployments.length) {
    return empty("upload", "Nothing deployed yet", h("p", "A deployment loads a version, and only then sends it the jobs."));
  }
  const version = (deployment) => `${deployment.model}:${deployment.version}`;
  const openLog = (deployment) =>
    openDialog(`Log of ${version(deployment)}`, h("pre.log", { tabindex: 0 }, deployment.log), "broad");
  const columns = [
    ["Version", (deployment) => versionTag(version(deployment))],
    ["State", ({ state }) => badge(state)],
    ["Alias", ({ alias }) => h("code", `@${alias}`), "wide"],
    ["Share", ({ weight }) => `${weight}%`, "number wide"],
    ["Note", ({ reason }) => reason && h("span.clipped.faint", { title: reason }, prose(reason)), "grow wide"],
    ["", (deployment) => deployment.log && button("Log", () => openLog(deployment), { kind: "small" })],
    ["When", ({ created_at }) => when(created_at), "number"],
  ];
  return table(columns, deployments, ({ id }) => id);
}
