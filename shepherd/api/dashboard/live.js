// Keeps a page current. A browser has six connections for all its tabs, so a hidden tab holds none.

import { Problem } from "./api.js";
import { h, show } from "./dom.js";
import { prose } from "./widgets.js";

const troubles = new Map();

/**
 * Run `step(signal)` now, and again `every` ms after each run, until `scope` aborts or a step returns `false`.
 * Hiding the tab aborts the step, and showing it starts another. Returns a function that asks for a run at once.
 */
export function poll(scope, every, step) {
  let wake = () => {};
  let hurried = false;
  let running = null;
  const hurry = () => {
    hurried = true;
    wake();
  };
  const follow = () => (document.hidden ? running?.abort() : hurry());
  document.addEventListener("visibilitychange", follow, { signal: scope });
  scope.addEventListener("abort", hurry);

  (async () => {
    while (!scope.aborted) {
      hurried = false;
      if (!document.hidden) {
        running = new AbortController();
        const signal = AbortSignal.any([scope, running.signal]);
        try {
          if ((await step(signal)) === false) break;
          report(step, null);
        } catch (error) {
          if (!signal.aborted) report(step, error);
        }
      }
      if (!hurried) await new Promise((resolve) => setTimeout((wake = resolve), every));
    }
    report(step, null);
  })();
  return hurry;
}

function report(step, error) {
  // A connection that breaks in the middle of a body is a TypeError.
  if (error) troubles.set(step, error instanceof TypeError ? new Problem(0) : error);
  else troubles.delete(step);
  if (error && !(error instanceof Problem)) console.error(error);
  const [first] = troubles.values();
  const notice = first && h("p", prose(first.message), " What you see may be out of date. Trying again…");
  show(document.getElementById("outage"), notice);
}

/** Something that is replaced now and then: each call aborts the signal that the last one gave. */
export function succession(scope) {
  let current = null;
  return () => {
    current?.abort();
    current = new AbortController();
    return AbortSignal.any([scope, current.signal]);
  };
}
