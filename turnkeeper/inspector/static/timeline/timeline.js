// One turn: its totals, its path through the graph, and its steps.
import { count, duration, preview } from "../format.js";
import { Component, Fold, html, Icon, IconButton } from "../ui.js";
import { describe } from "./steps.js";

const sum = (steps, value) => steps.reduce((total, step) => total + (value(step) ?? 0), 0);
const lastRequest = (steps) => steps.findLast((step) => step.kind === "model");

/** `turns` may hold the turn before `number` too, for its last request. `waiting` names a node that is not done. */
export class Timeline extends Component {
  // The page is drawn again for each streamed word, and an open step may hold a diff.
  shouldComponentUpdate(next) {
    return Object.keys(next).some((name) => next[name] !== this.props[name]);
  }

  render(props) {
    return html`<${Turn} ...${props} />`;
  }
}

function Turn({ turns, number, waiting }) {
  const steps = turns.find((turn) => turn.number === number)?.steps;
  if (!steps) return null;
  const earlier = turns.find((turn) => turn.number === number - 1)?.steps ?? [];
  const seconds = sum(steps, (step) => step.seconds);
  const asked = (place) => lastRequest(steps.slice(0, place)) ?? lastRequest(earlier);
  return html`<div class="timeline" key=${`${number} ${steps[0]?.at}`}>
    <${Totals} steps=${steps} seconds=${seconds} />
    <${Path} steps=${steps} waiting=${waiting} />
    <ol class="steps">
      ${steps.map((step, place) => html`<${Step} step=${step} asked=${asked(place)} total=${seconds} />`)}
    </ol>
  </div>`;
}

export const TurnPicker = ({ number, first = 1, last, onPick }) => {
  const onChange = ({ target }) => onPick(Math.min(Math.max(Math.trunc(target.value) || number, first), last));
  return html`<div class="turn-picker">
    <label>Turn <input type="number" min=${first} max=${last} value=${number} onChange=${onChange} /></label>
    <span class="faint">of ${count(last)}</span>
    <${IconButton} icon="left" label="Previous turn" disabled=${number <= first} onClick=${() => onPick(number - 1)} />
    <${IconButton} icon="right" label="Next turn" disabled=${number >= last} onClick=${() => onPick(number + 1)} />
  </div>`;
};

function Totals({ steps, seconds }) {
  const requests = steps.filter((step) => step.kind === "model");
  const totals = {
    Time: duration(seconds),
    Requests: requests.length,
    "Tokens in": count(sum(requests, (step) => step.details.input_tokens)),
    "Tokens out": count(sum(requests, (step) => step.details.output_tokens)),
  };
  return html`<dl class="totals">
    ${Object.entries(totals).map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;
}

function Path({ steps, waiting }) {
  const visits = steps.filter((step, place) => step.node !== steps[place - 1]?.node);
  return html`<ol class="path" aria-label="Path through the graph">
    ${visits.map((step) => html`<li><span class="kind-${step.kind}">${step.node}</span></li>`)}
    ${waiting && html`<li><span class="kind-approval waiting">${waiting}…</span></li>`}
  </ol>`;
}

function Step({ step, asked, total }) {
  const { title, icon, line, badges, notable, body } = describe(step, asked);
  const { input_tokens: input, output_tokens: output } = step.details;
  const timed = step.kind === "model" || step.seconds > 0;
  const summary = html`
    <span class="mark"><${Icon} name=${icon} /></span>
    <span class="what"><b>${title}</b> <span class="node">${step.node}</span> ${badges}</span>
    <span class="cost">
      ${input > 0 && html`<span title="Tokens in and out">${count(input)} → ${count(output)}</span>`}
      ${timed && html`<b>${duration(step.seconds)}</b>`}
    </span>
    <span class="line">${preview(line)}</span>
    ${timed && html`<span class="bar"><span style=${{ width: `${(100 * step.seconds) / (total || 1)}%` }} /></span>`}
  `;
  return html`<li class="kind-${step.kind}"><${Fold} class="step" open=${notable} summary=${summary}>${body}<//></li>`;
}
