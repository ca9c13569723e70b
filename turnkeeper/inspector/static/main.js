// The entry point of the served inspector.
import { App, pickTurn } from "./app/layout.js";
import { followRoute, loadAll, loadOpen, watchOpenTurns } from "./app/loading.js";
import { newSession } from "./app/sidebar.js";
import { changes, pickedTurn, readRoute, state } from "./app/state.js";
import { applyTheme } from "./app/theme.js";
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
  } else if (KEYS[key]) {
    event.preventDefault();
    KEYS[key]();
  }
}

function draw() {
  render(html`<${App} />`, document.getElementById("app"));
  document.title = [state.open && titleOf(state.open.session), "Turnkeeper"].filter(Boolean).join(" · ");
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

applyTheme();
changes.addEventListener("state", drawSoon);
readRoute();
changes.addEventListener("route", (event) => followRoute(event.detail));
addEventListener("hashchange", readRoute);
addEventListener("keydown", onKeyDown);
// Another program may have added turns while this tab was out of sight.
document.addEventListener("visibilitychange", () => document.hidden || loadAll());
addEventListener("focus", () => state.agent && loadOpen());
loadAll();
watchOpenTurns();
