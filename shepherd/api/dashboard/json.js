// Shows JSON. It works on the text, so every number stays as it was written.

import { h } from "./dom.js";

const TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const DEEPEST_INDENT = 20;

/** A 64-bit seed among a job's parameters must not be rounded. */
export const parseExactly = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context ? JSON.rawJSON(context.source) : value);

export function jsonView(text, indented = true) {
  const tokens = text.match(TOKEN) ?? [];
  const pieces = [];
  const open = []; // For each open bracket, whether its items get a line each.
  const newLine = () => `\n${"  ".repeat(Math.min(open.length, DEEPEST_INDENT))}`;
  tokens.forEach((token, index) => {
    const next = tokens[index + 1];
    if (token === "{" || token === "[") {
      open.push(indented && (token === "{" ? next !== "}" : next === "{" || next === "["));
      pieces.push(token + (open.at(-1) ? newLine() : ""));
    } else if (token === "}" || token === "]") pieces.push((open.pop() ? newLine() : "") + token);
    else if (token === ",") pieces.push(`,${open.at(-1) ? newLine() : " "}`);
    else if (token === ":") pieces.push(": ");
    else if (token[0] !== '"') pieces.push(h("span.literal", token));
    else pieces.push(h("span", { class: next === ":" ? "property" : "string" }, readable(token)));
  });
  return h("pre.json", { tabindex: indented && 0 }, pieces);
}

/** Python writes "\u010d" for "č". */
const readable = (token) => JSON.stringify(JSON.parse(token));
