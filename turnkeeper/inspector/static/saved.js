// The entry point of a trace saved as one file.
import { fromJson, preview } from "./format.js";
import { Charts } from "./timeline/chart.js";
import { Timeline } from "./timeline/timeline.js";
import { TurnPicker } from "./timeline/turn-picker.js";
import { html, render, Status } from "./ui.js";

const NEARBY = 100;
const { session, turns, points } = fromJson(document.getElementById("trace").textContent);

function pick(number) {
  location.hash = `turn=${number}`;
}

function Saved({ number }) {
  const nearby = turns.filter((turn) => Math.abs(turn.number - number) <= NEARBY);
  const waiting = number === session.turns && session.status === "needs_approval" && "approve";
  return html`<div class="saved">
    <header class="bar-top">
      <h1>${session.title || "Empty session"}</h1>
      <${Status} of=${session.status} />
      <code class="faint">${session.id}</code>
      ${turns.length > 1 && html`<${TurnPicker} number=${number} last=${session.turns} onPick=${pick} />`}
    </header>
    <nav aria-label="Turns">
      ${nearby.map(
        (turn) => html`<a key=${turn.number} href="#turn=${turn.number}" aria-current=${turn.number === number}>
          <span class="faint">${turn.number}</span> ${preview(turn.steps.find(({ kind }) => kind === "user")?.text ?? "")}
        </a>`,
      )}
    </nav>
    <main><${Timeline} turns=${turns} number=${number} waiting=${waiting} /></main>
    <${Charts} points=${points} turns=${turns} number=${number} onPick=${pick} />
  </div>`;
}

function draw() {
  const wanted = Number(new URLSearchParams(location.hash.slice(1)).get("turn"));
  const turn = turns.find((turn) => turn.number === wanted) ?? turns.at(-1);
  render(html`<${Saved} number=${turn?.number} />`, document.getElementById("app"));
  document.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

addEventListener("hashchange", draw);
draw();
