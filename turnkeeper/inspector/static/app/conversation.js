// A turn as the people in it saw it: the message, the calls and the reply.
import { argsText, preview, toJson } from "../format.js";
import { Code, Fold, html, Icon, Part, Status } from "../ui.js";
import { Images } from "./images.js";
import { Markdown } from "./markdown.js";

/** A session's messages as `{number, message, images, items, answered}`, with what `run` has streamed laid over them. */
export function turnsOf(session, run) {
  const turns = new Map();
  const turn = (number, message, images = []) => {
    if (!turns.has(number)) turns.set(number, { number, session: session?.id, message, images, items: [] });
    return turns.get(number);
  };
  for (const { role, content, calls, callId, images, finishReason, stopped, turn: number } of session?.messages ?? []) {
    if (role === "user") turn(number).message = [turn(number).message, content].filter(Boolean).join("\n\n");
    if (role === "user") turn(number).images.push(...images);
    if (role === "tool") Object.assign(turn(number).items.find(({ call }) => call?.id === callId) ?? {}, { images });
    if (role !== "assistant") continue;
    turn(number).items.push(...(content ? [{ text: content }] : []), ...calls.map((call) => ({ call })));
    Object.assign(turn(number), { answered: calls.length === 0, finishReason: stopped ? "stopped" : finishReason });
  }
  if (session?.running && !run && turns.has(session.turns)) markRunning(turns.get(session.turns));
  if (run) overlay(turn(run.number, run.message, run.images), run);
  return [...turns.values()];
}

/** For a turn that another tab or program is taking. A call that has started has no result text until it ends. */
function markRunning(turn) {
  for (const item of turn.items) {
    if (item.call?.status === "unknown" && !item.call.result) item.call = { ...item.call, status: "running" };
  }
  turn.running = true;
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
  <${Images} class="own" session=${turn.session} images=${turn.images} />
  ${turn.message && html`<div class="message plain">${turn.message}</div>`}
  ${turn.items.map(({ text, call, images }) =>
    call
      ? html`<${Call} call=${call} /><${Images} session=${turn.session} images=${images} />`
      : html`<${Markdown} text=${text} />`,
  )}
  ${turn.finishReason && turn.finishReason !== "stop" && html`<p><${Status} of=${turn.finishReason} /></p>`}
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
