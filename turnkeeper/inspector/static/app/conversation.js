// A turn as the people in it saw it: the message, the calls and the reply.
import { argsText, preview, toJson } from "../format.js";
import { Code, Fold, html, Icon, Part, Status } from "../ui.js";
import { Markdown } from "./markdown.js";

/** Stored messages as `{number, message, items, answered}`, with what `run` has streamed laid over them. */
export function turnsOf(messages, run) {
  const turns = new Map();
  const turn = (number, message) => {
    if (!turns.has(number)) turns.set(number, { number, message, items: [] });
    return turns.get(number);
  };
  for (const { role, content, calls, turn: number } of messages) {
    if (role === "user") turn(number, content);
    if (role !== "assistant") continue;
    turn(number).items.push(...(content ? [{ text: content }] : []), ...calls.map((call) => ({ call })));
    turn(number).answered = calls.length === 0;
  }
  if (run) overlay(turn(run.number, run.message), run);
  return [...turns.values()];
}

function overlay(turn, run) {
  for (const call of run.calls.values()) {
    const stored = turn.items.find((item) => item.call?.id === call.id);
    if (stored) stored.call = call;
    else turn.items.push({ call });
  }
  if (run.text && !turn.answered) turn.items.push({ text: run.text });
  turn.running = true;
}

export const Exchange = ({ turn }) => html`
  ${turn.message && html`<div class="message plain">${turn.message}</div>`}
  ${turn.items.map(({ text, call }) => (call ? html`<${Call} call=${call} />` : html`<${Markdown} text=${text} />`))}
  ${turn.running && html`<div class="working" role="status" aria-label="Working"><i /><i /><i /></div>`}
`;

function Call({ call }) {
  const summary = html`
    <${Icon} name="tool" /> <b>${call.name}</b> <span class="line">${preview(argsText(call.args))}</span>
    <${Status} of=${call.status} />
  `;
  return html`<${Fold} class="call" summary=${summary}>
    <${Part} title="Arguments"><${Code}>${toJson(call.args)}<//><//>
    ${call.result && html`<${Part} title="Result"><${Code}>${call.result}<//><//>`}
  <//>`;
}
