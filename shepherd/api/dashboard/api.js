// Calls the node. Addresses are relative, so the dashboard also works under a proxy's path prefix.

import { noteNodeTime } from "./format.js";
import { token } from "./session.js";

const UNEXPLAINED = {
  0: "The node does not answer.",
  413: "A proxy before the node refused this as too large. Raise its limit: in nginx that is `client_max_body_size`.",
};

/** A refusal, with the fields of the node's reply. Status 0 means that there was no reply. */
export class Problem extends Error {
  constructor(status, reply = {}) {
    super(reply.detail ?? reply.error?.message ?? UNEXPLAINED[status] ?? `The node answered with status ${status}.`);
    this.status = status;
    this.reply = reply;
  }
}

const PATIENCE = 30_000;

export const jobPath = (id, rest = "") => `v1/jobs/${encodeURIComponent(id)}${rest}`;
export const groupPath = (id, rest = "") => `v1/groups/${encodeURIComponent(id)}${rest}`;
export const filePath = (id, side, name) =>
  jobPath(id, `/${side}/${name.split("/").map(encodeURIComponent).join("/")}`);
export const sheepPath = ({ node, id }, rest) => `v1/sheep/${encodeURIComponent(`${node}.${id}`)}${rest}`;

export function address(path, query = {}) {
  const options = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return options.size ? `${path}?${options}` : path;
}

const credentials = () => (token() ? { Authorization: `Bearer ${token()}` } : {});

/** Resolves once the headers are in, which has a deadline. The body may then stream for as long as it likes. */
export async function request(path, { query, headers, signal, ...options } = {}) {
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), PATIENCE);
  const reply = await fetchAgainIfDropped(address(path, query), {
    ...options,
    headers: { ...credentials(), ...headers },
    signal: AbortSignal.any([deadline.signal, signal].filter(Boolean)),
    cache: "no-store",
  })
    .catch((error) => Promise.reject(signal?.aborted ? error : new Problem(0)))
    .finally(() => clearTimeout(timer));
  noteNodeTime(reply.headers.get("Date"));
  if (!reply.ok) throw refusal(reply.status, await reply.json().catch(() => null));
  return reply;
}

/** Chromium drops waiting requests when its machine's addresses change. Only a read is safe to repeat. */
function fetchAgainIfDropped(url, options, tries = 3) {
  return fetch(url, options).catch((error) =>
    options.method || options.signal.aborted || tries === 1 ? Promise.reject(error) : fetchAgainIfDropped(url, options, tries - 1));
}

function refusal(status, reply) {
  if (status === 401) dispatchEvent(new Event("unauthorized"));
  return new Problem(status, reply ?? {});
}

export const get = async (path, query, signal) => (await request(path, { query, signal })).json();

export const post = async (path, body, query) =>
  (await request(path, { method: "POST", query, body: body && JSON.stringify(body) })).json();

/** `fetch` cannot tell how much it has sent. */
export function upload(path, query, body, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", address(path, query));
    call.responseType = "json";
    for (const header of Object.entries(credentials())) call.setRequestHeader(...header);
    call.upload.onprogress = ({ loaded, total }) => onProgress(total ? loaded / total : 1);
    call.onload = () => (call.status < 300 ? resolve(call.response) : reject(refusal(call.status, call.response)));
    call.onerror = () => reject(new Problem(0));
    call.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => call.abort());
    call.send(body);
  });
}

export async function* textChunks(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part = await reader.read(); !part.done; part = await reader.read()) yield part.value;
}

/** Server-sent events, as {event, data, id}. `EventSource` cannot send a token. */
export async function* events(reply) {
  let [rest, fields] = ["", {}];
  for await (const chunk of textChunks(reply)) {
    const lines = (rest + chunk).split(/\r?\n/);
    rest = lines.pop();
    for (const line of lines) {
      const [, name, value] = /^(event|data|id): ?(.*)$/s.exec(line) ?? [];
      if (name) fields[name] = name in fields ? `${fields[name]}\n${value}` : value;
      if (line) continue;
      if (fields.data) yield fields;
      fields = {};
    }
  }
}
