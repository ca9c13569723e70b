// One turn of a session and of its fork, side by side.
import { Timeline } from "../timeline/timeline.js";
import { html, IconButton } from "../ui.js";
import { Waiting } from "./approvals.js";
import { Exchange } from "./conversation.js";
import { stop } from "./runs.js";
import { atSession, currentRun, go, href, state } from "./state.js";
import { turnsOf } from "./turns.js";

export function Compare() {
  const { route, open, versus } = state;
  const number = Number(route.turn) || open?.number;
  const run = currentRun();
  const original = href({ ...atSession(route.versus), turn: number });
  return html`<main class="compare" aria-label="Comparison">
    <header class="bar-top">
      <h1>Turn ${number}, side by side</h1>
      ${run?.accepted && html`<button onClick=${() => stop(run)}>Stop</button>`}
      <${IconButton} icon="close" label="Close comparison" onClick=${() => go({ versus: null })} />
    </header>
    ${state.missing && html`<p class="empty" role="alert">${state.missing}</p>`}
    <div class="sides">
      <${Side} name="Original" loaded=${versus} number=${number} link=${original} />
      <${Side} name="Fork" loaded=${open} number=${number} run=${run} link=${href({ versus: null, turn: null })}>
        ${open?.session.turns === number && html`<${Waiting} session=${open.session} run=${run} />`}
      <//>
    </div>
  </main>`;
}

function Side({ name, loaded, number, run, link, children }) {
  const turn = turnsOf(loaded?.session, run).find((turn) => turn.number === number);
  const steps = loaded?.turns.find((turn) => turn.number === number)?.steps ?? [];
  const models = new Set(steps.map((step) => step.details.model).filter(Boolean));
  return html`<section class="side" aria-label=${name}>
    <header>
      <h2>${name}</h2>
      <code class="faint">${[...models].join(", ")}</code>
      <a href=${link}>Continue here</a>
    </header>
    <div class="turn">${turn && html`<${Exchange} turn=${turn} />`}${children}</div>
    <${Timeline} turns=${loaded?.turns ?? []} number=${number} />
  </section>`;
}
