// A conversation with a model, through the gateway. An answer is shown as it streams.

import { events, get, Problem, request } from "./api.js";
import { h, show } from "./dom.js";
import { may } from "./session.js";
import { references } from "./submit.js";
import { button, empty, heading, jobLink, notice, prose, versionTag } from "./widgets.js";

/** Both outlast the page, so that a look at an answer's job loses nothing. */
let exchanges = [];
let chosen = "";

export function forgetChat() {
  exchanges = [];
  chosen = "";
}

export function chatPage(root, scope, query) {
  if (!may.submit()) return root.replaceChildren(h("div.card", empty("chat", "This token may not submit jobs")));
  let answering = null;
  let frame = 0;
  const known = h("datalist", { id: "chat-models" });
  const model = h("input", {
    value: query.get("model") ?? chosen, list: known.id, required: true, "aria-label": "Model", autocomplete: "off",
    autocapitalize: "none", spellcheck: "false", placeholder: "Model", oninput: () => (chosen = model.value),
  });
  const message = h("textarea", { rows: 2, required: true, "aria-label": "Message", placeholder: "Message", onkeydown });
  const transcript = h("div.transcript", { role: "log", "aria-label": "Conversation", tabindex: 0 });
  const action = h("div");
  const form = h("form", { onsubmit }, model, known, message, action);
  root.replaceChildren(
    heading("Chat", "Each message is a job, sent as an OpenAI client would send it.", button("New chat", restart, { symbol: "plus" })),
    h("section.card.chat", transcript, form));
  draw();
  (model.value ? message : model).focus();
  get("v1/models", {}, scope).then(suggest, () => {}); // Without suggestions, the name can still be typed.

  function suggest({ models, data }) {
    const names = models ? references(models) : data.map(({ id }) => id);
    show(known, names.map((value) => h("option", { value })));
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (answering || !message.value.trim()) return;
    const exchange = { question: message.value, answer: "", reasoning: "", state: "waiting" };
    const earlier = exchanges.filter(({ answer, state }) => answer && state !== "failed");
    const messages = [
      ...earlier.flatMap(({ question, answer }) => [{ role: "user", content: question }, { role: "assistant", content: answer }]),
      { role: "user", content: exchange.question },
    ];
    exchanges.push(exchange);
    [message.value, chosen, answering] = ["", model.value, new AbortController()];
    const signal = AbortSignal.any([scope, answering.signal]);
    draw(true);
    try {
      await listen(exchange, { model: model.value.trim(), messages, stream: true }, signal, drawSoon);
      exchange.state = "done";
    } catch (error) {
      exchange.state = signal.aborted ? "stopped" : "failed";
      exchange.error = error instanceof Problem ? error.message : "The answer broke off.";
      if (!signal.aborted) message.value ||= exchange.question;
    }
    answering = null;
    draw();
  }

  function stop() {
    answering?.abort();
    message.focus();
  }

  function restart() {
    stop();
    exchanges = [];
    draw();
  }

  function drawSoon() {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => draw());
  }

  function draw(toEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40) {
    const advice = h("p", "Name a chat model, and write to it. One that is not loaded takes a moment at first.");
    transcript.ariaBusy = answering && "true"; // A screen reader waits for the whole answer.
    show(transcript, exchanges.length ? exchanges.map(exchangeView) : empty("chat", "No messages yet", advice));
    show(action, answering ? button("Stop", stop) : h("button.button.primary", { key: "send" }, "Send"));
    if (toEnd) transcript.scrollTop = transcript.scrollHeight;
  }
}

/** Fills in the exchange. Only `[DONE]` says that the answer is whole. */
async function listen(exchange, body, signal, changed) {
  const began = performance.now();
  const headers = { "Content-Type": "application/json" };
  const reply = await request("v1/chat/completions", { method: "POST", headers, body: JSON.stringify(body), signal });
  Object.assign(exchange, { job: reply.headers.get("Shepherd-Job"), version: reply.headers.get("Shepherd-Model") });
  changed();
  for await (const { data } of events(reply)) {
    if (data === "[DONE]") exchange.whole = true;
    const chunk = exchange.whole ? {} : JSON.parse(data);
    if (chunk.error) throw new Problem(500, chunk);
    const { content, reasoning_content: reasoning } = chunk.choices?.[0]?.delta ?? {};
    if (!content && !reasoning) continue;
    exchange.answer += content ?? "";
    exchange.reasoning += reasoning ?? "";
    exchange.firstAfter ??= performance.now() - began;
    exchange.state = "streaming";
    changed();
  }
  if (!exchange.whole) throw new Error();
}

function exchangeView({ question, answer, reasoning, state, error, job, version, firstAfter }, index) {
  const wait = firstAfter < 1000 ? `${Math.round(firstAfter)} ms` : `${(firstAfter / 1000).toFixed(1)} s`;
  return h("div.exchange", { key: index },
    h("p.question", { key: "question" }, question),
    reasoning && h("p.reasoning", { key: "reasoning" }, reasoning),
    state === "waiting" && h("p.reasoning.streaming", { key: "waiting" }, "Waiting for the model"),
    answer && h("p.answer", { key: "answer", class: state === "streaming" && state }, answer),
    state === "failed" && notice("bad", "alert", h("p", prose(error))),
    h("small", version && versionTag(version), job && jobLink(job),
      firstAfter != null && h("span", `First word after ${wait}`), state === "stopped" && h("span", "Stopped")));
}
