// One turn: its totals, its path through the graph, and its steps.
import { count, duration, preview, UNKNOWN } from "../format.js";
import { Component, Fold, html, Icon } from "../ui.js";
import { describe } from "./steps.js";

const sum = (steps, value) => steps.reduce((total, step) => total + (value(step) ?? 0), 0);
const isRequest = (step) => step.kind === "model";
const withNested = (steps) => steps.flatMap((step) => [step, ...withNested(nestedIn(step))]);
// The steps of a sub-agent or of an earlier try. The turn's totals include what they cost.
const nestedIn = ({ kind, details }) => (kind === "note" && (details.delegated || details.replaces) && details.steps) || [];
// A request for one of these is no part of the conversation, so it is compared only with its own kind.
const aside = ({ details }) => (["summary", "output"].includes(details.purpose) ? details.purpose : null);

/** Of the steps `before` this one: the latest request, and the latest that is like it. */
function requestsBefore(step, before) {
  const requests = before.filter(isRequest);
  const alike = requests.filter((other) => aside(other) === aside(step));
  const samePurpose = alike.findLast((other) => other.details.purpose === step.details.purpose);
  return { asked: requests.at(-1), previous: samePurpose ?? alike.at(-1) };
}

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
  return html`<div class="timeline" key=${`${number} ${steps[0]?.at}`}>
    <${Totals} steps=${steps} seconds=${seconds} />
    <${Path} steps=${steps} waiting=${waiting} />
    <${Steps} steps=${steps} earlier=${earlier} total=${seconds} />
  </div>`;
}

function Steps({ steps, earlier = [], total }) {
  const before = (place) => [...earlier, ...steps.slice(0, place)];
  return html`<ol class="steps">
    ${steps.map((step, place) => html`<${Step} step=${step} before=${before(place)} total=${total} />`)}
  </ol>`;
}

const isEstimated = (step) => step.details.extra?.estimated === true;

/** In a loaded session, `extra` may hold anything. */
const amount = (step, name) => (Number.isFinite(step.details.extra?.[name]) ? step.details.extra[name] : null);

const dollars = (cost) => `$${cost.toFixed(cost >= 0.001 ? 4 : 6)}`;

function Totals({ steps, seconds }) {
  const requests = withNested(steps).filter(isRequest);
  const about = requests.some(isEstimated) ? "~" : "";
  const total = (name) => sum(requests, (step) => amount(step, name) ?? 0);
  const tokens = (name) => {
    const isCounted = requests.some((step) => step.details.input_tokens > 0);
    return isCounted ? about + count(sum(requests, (step) => step.details[name])) : UNKNOWN;
  };
  const totals = {
    Time: requests.length || seconds ? duration(seconds) : UNKNOWN,
    Requests: requests.length,
    "Tokens in": tokens("input_tokens"),
    ...(total("cached_tokens") > 0 && { Cached: count(total("cached_tokens")) }),
    "Tokens out": tokens("output_tokens"),
    ...(requests.some((step) => amount(step, "cost") !== null) && { Cost: about + dollars(total("cost")) }),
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

function Step({ step, before, total }) {
  const { title, icon, line, badges, notable, body, steps } = describe(step, requestsBefore(step, before));
  const inside = steps ? html`<${Steps} steps=${steps} total=${sum(steps, (own) => own.seconds)} />` : body;
  const { input_tokens: input, output_tokens: output } = step.details;
  const about = isEstimated(step) ? "~" : "";
  const timed = isRequest(step) || step.seconds > 0;
  const summary = html`
    <span class="mark"><${Icon} name=${icon} /></span>
    <span class="what"><b>${title}</b> <span class="node">${step.node}</span> ${badges}</span>
    <span class="cost">
      ${input > 0 && html`<span title="Tokens in and out">${about}${count(input)} → ${about}${count(output)}</span>`}
      ${timed && html`<b>${duration(step.seconds)}</b>`}
    </span>
    <span class="line">${preview(line)}</span>
    ${timed && html`<span class="bar"><span style=${{ width: `${(100 * step.seconds) / (total || 1)}%` }} /></span>`}
  `;
  return html`<li class="kind-${step.kind}"><${Fold} class="step" open=${notable} summary=${summary}>${inside}<//></li>`;
}
