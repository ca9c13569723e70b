// The page: three panes side by side or, in a narrow window, one at a time.
import { Charts } from "../timeline/chart.js";
import { Timeline } from "../timeline/timeline.js";
import { TurnPicker } from "../timeline/turn-picker.js";
import { Choice, html, IconButton } from "../ui.js";
import { Chat } from "./chat.js";
import { Compare } from "./compare.js";
import { Dialog } from "./dialogs.js";
import { Files } from "./files.js";
import { Queue } from "./queue.js";
import { Sidebar } from "./sidebar.js";
import { currentRun, go, pickedTurn, state, update } from "./state.js";

export function App() {
  const { route, dialog } = state;
  const comparing = route.session && route.versus;
  const panes = comparing || route.queue ? ["sessions", "chat"] : ["sessions", "chat", "timeline", "files"];
  const pane = panes.includes(route.pane) ? route.pane : "chat";
  return html`<div class="app" data-pane=${pane}>
    <${Notice} />
    <${Sidebar} />
    ${route.queue ? html`<${Queue} />` : comparing ? html`<${Compare} />` : html`<${Chat} /><${Details} />`}
    <div class="panes">
      <${Choice} label="Pane" options=${panes} value=${pane} onChoose=${(pane) => go({ pane })} />
    </div>
    ${dialog && html`<${Dialog} key=${dialog} dialog=${dialog} />`}
  </div>`;
}

function Notice() {
  if (state.offline)
    return html`<div class="notice warn" role="alert">The server cannot be reached. Trying again…</div>`;
  return (
    state.error &&
    html`<div class="notice bad" role="alert">
      <span>${state.error}</span>
      <${IconButton} icon="close" label="Dismiss" onClick=${() => update({ error: "" })} />
    </div>`
  );
}

export function pickTurn(turn) {
  if (turn >= 1 && turn <= state.open?.session.turns) go({ turn }, { replace: true });
}

/** The right pane. */
function Details() {
  const { session, turns, number } = state.open ?? {};
  const tab = state.route.pane === "files" ? "Files" : "Timeline";
  const isTimeline = tab === "Timeline";
  const onChoose = (tab) => go({ pane: tab.toLowerCase() }, { replace: true });
  return html`<aside class="inspect" aria-label=${tab}>
    <header class="bar-top">
      <h2>${tab}</h2>
      <${Choice} label="Details" options=${["Timeline", "Files"]} value=${tab} onChoose=${onChoose} />
      ${isTimeline && number > 0 && html`<${TurnPicker} number=${pickedTurn()} last=${session.turns} onPick=${pickTurn} />`}
    </header>
    <div class="scroller">${isTimeline ? html`<${Steps} />` : html`<${Files} session=${session} />`}</div>
    ${isTimeline && html`<${Charts} points=${state.points} turns=${turns} number=${pickedTurn()} onPick=${pickTurn} />`}
  </aside>`;
}

function Steps() {
  const { session, turns, number } = state.open ?? {};
  const call = number === session?.turns && !currentRun() && session?.pending[0];
  const waiting = call && (call.reason === "question" ? "tools" : "approve");
  if (state.agent?.mayInspect === false)
    return html`<p class="empty">You may not see a turn's steps. The server allows that with --grant inspect.</p>`;
  return number > 0
    ? html`<${Timeline} turns=${turns} number=${number} waiting=${waiting} />`
    : html`<p class="empty">A turn's steps appear here, with all that the model was sent and returned.</p>`;
}
