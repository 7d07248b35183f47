// Shows a file as text, JSON, an image or audio. A file's stated type is often missing or wrong, so its bytes decide.

import { request } from "./api.js";
import { h } from "./dom.js";
import { size } from "./format.js";
import { jsonView } from "./json.js";

const HEAD = 64 * 1024;
const LARGEST_MEDIA = 64 * 1024 * 1024;
const LARGEST_SVG = 2 * 1024 * 1024;
const SVG = "image/svg+xml";

const SIGNATURES = [
  [/^\x89PNG/, "image/png"],
  [/^\xff\xd8\xff/, "image/jpeg"],
  [/^GIF8[79]a/, "image/gif"],
  [/^RIFF.{4}WEBP/s, "image/webp"],
  [/^.{4}ftypavif/s, "image/avif"],
  [/^BM.{4}\0{4}/s, "image/bmp"],
  [/^(?:\s|<[?!][^>]*>)*<svg[\s>]/, SVG],
  [/^RIFF.{4}WAVE/s, "audio/wav"],
  [/^(?:ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])/, "audio/mpeg"],
  [/^OggS\0/, "audio/ogg"],
  [/^fLaC/, "audio/flac"],
  [/^.{4}ftypM4A/s, "audio/mp4"],
];

export async function preview(path, file, signal) {
  if (!file.size) return h("p", "The file is empty.");
  const read = async (headers) => (await request(path, { headers, signal })).arrayBuffer();
  const whole = file.size <= HEAD;
  const head = new Uint8Array(await read(whole ? {} : { Range: `bytes=0-${HEAD - 1}` }));
  const start = String.fromCharCode(...head.subarray(0, 1024));
  const [, type] = SIGNATURES.find(([signature]) => signature.test(start)) ?? [];
  if (!type) return text(head, whole);
  if (file.size > (type === SVG ? LARGEST_SVG : LARGEST_MEDIA)) return h("p", "It is too large to show. Download it.");
  const src = await source(new Blob([whole ? head : await read()], { type }), signal);
  const onerror = ({ target }) => target.replaceWith(h("p", `The browser cannot read it as ${type}.`));
  return type.startsWith("image/")
    ? h("img", { src, alt: file.name, onerror })
    : h("audio", { src, controls: true, "aria-label": file.name, onerror });
}

/** An SVG that is opened in a tab of its own can run script. A blob has our origin there; a data address has none. */
function source(blob, signal) {
  if (blob.type === SVG) {
    return new Promise((resolve) => {
      const reader = new FileReader();
      reader.onload = () => resolve(reader.result);
      reader.readAsDataURL(blob);
    });
  }
  const address = URL.createObjectURL(blob);
  signal.addEventListener("abort", () => URL.revokeObjectURL(address));
  return address;
}

function text(bytes, whole) {
  const content = attempt(() => new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: !whole }));
  if (content === undefined || content.includes("\0")) return h("p", "There is no preview for this kind of file.");
  if (whole && attempt(() => JSON.parse(content)) !== undefined) return jsonView(content);
  return h("div", h("pre", { tabindex: 0 }, content), !whole && h("p", `These are the first ${size(HEAD)}.`));
}

function attempt(decode) {
  try {
    return decode();
  } catch {
    return undefined;
  }
}
