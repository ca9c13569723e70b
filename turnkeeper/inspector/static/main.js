// The entry point of the served inspector.
import { hasKey } from "./app/api.js";
import { App, pickTurn } from "./app/layout.js";
import { followRoute, loadAll, loadOpen, poll } from "./app/loading.js";
import { rejoin } from "./app/runs.js";
import { newSession } from "./app/sidebar.js";
import { changes, pickedTurn, readRoute, state } from "./app/state.js";
import { applyTheme } from "./app/theme.js";
import { restoreUnsent, saveUnsent } from "./app/unsent.js";
import { titleOf } from "./format.js";
import { html, render } from "./ui.js";

const KEYS = {
  "/": () => document.getElementById("search").focus(),
  m: () => document.getElementById("message")?.focus(),
  n: newSession,
  j: () => pickTurn(pickedTurn() + 1),
  k: () => pickTurn(pickedTurn() - 1),
};

function onKeyDown(event) {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  if (ctrlKey || metaKey || altKey || event.isComposing || state.dialog) return;
  if (target.matches("input, textarea")) {
    if (key === "Escape") target.blur();
  } else if (KEYS[key] && !state.route.queue) {
    // In the queue, another approver's decision can disable a box while its owner is still typing.
    event.preventDefault();
    KEYS[key]();
  }
}

function draw() {
  render(html`<${App} />`, document.getElementById("app"));
  // The browser's history keeps titles, and outlasts a sign-in.
  const named = !hasKey() && !state.agent?.userId && state.open?.session;
  document.title = named ? `${titleOf(named)} · Turnkeeper` : "Turnkeeper";
}

let due = false;

function drawSoon() {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    draw();
  });
}

/** What is unsent is kept under its user, so it waits until the server has said who that is. */
function keepUnsent() {
  if (!state.agent) return;
  changes.removeEventListener("state", keepUnsent);
  restoreUnsent().forEach(rejoin);
  // A tab that is out of sight may be unloaded with no further event.
  document.addEventListener("visibilitychange", saveUnsent);
  addEventListener("pagehide", saveUnsent);
}

applyTheme();
changes.addEventListener("state", keepUnsent);
changes.addEventListener("state", drawSoon);
readRoute();
changes.addEventListener("route", (event) => followRoute(event.detail));
addEventListener("hashchange", () => readRoute());
addEventListener("keydown", onKeyDown);
// Another program may have added turns while this tab was out of sight.
document.addEventListener("visibilitychange", () => document.hidden || loadAll());
addEventListener("focus", () => state.agent && loadOpen());
loadAll();
poll();
