// The page: three panes side by side or, in a narrow window, one at a time.
import { Charts } from "../timeline/chart.js";
import { Timeline } from "../timeline/timeline.js";
import { TurnPicker } from "../timeline/turn-picker.js";
import { Choice, html, IconButton } from "../ui.js";
import { Chat } from "./chat.js";
import { Compare } from "./compare.js";
import { Dialog } from "./dialogs.js";
import { Queue } from "./queue.js";
import { Sidebar } from "./sidebar.js";
import { currentRun, go, pickedTurn, state, update } from "./state.js";

export function App() {
  const { route, dialog } = state;
  const comparing = route.session && route.versus;
  const panes = comparing || route.queue ? ["sessions", "chat"] : ["sessions", "chat", "timeline"];
  const pane = panes.includes(route.pane) ? route.pane : "chat";
  return html`<div class="app" data-pane=${pane}>
    <${Notice} />
    <${Sidebar} />
    ${route.queue ? html`<${Queue} />` : comparing ? html`<${Compare} />` : html`<${Chat} /><${Steps} />`}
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

function Steps() {
  const { session, turns, number } = state.open ?? {};
  const call = number === session?.turns && !currentRun() && session?.pending[0];
  const waiting = call && (call.reason === "question" ? "tools" : "approve");
  return html`<aside class="inspect" aria-label="Timeline">
    <header class="bar-top">
      <h2>Timeline</h2>
      ${number > 0 && html`<${TurnPicker} number=${pickedTurn()} last=${session.turns} onPick=${pickTurn} />`}
    </header>
    <div class="scroller">
      ${
        state.agent?.mayInspect === false
          ? html`<p class="empty">You may not see a turn's steps. The server allows that with --grant inspect.</p>`
          : number > 0
            ? html`<${Timeline} turns=${turns} number=${number} waiting=${waiting} />`
            : html`<p class="empty">A turn's steps appear here, with all that the model was sent and returned.</p>`
      }
    </div>
    <${Charts} points=${state.points} number=${pickedTurn()} onPick=${pickTurn} />
  </aside>`;
}
