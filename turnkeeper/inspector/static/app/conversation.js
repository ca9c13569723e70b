// A turn as the people in it saw it: the message, the calls and the reply.
import { argsText, preview, toJson, valueText } from "../format.js";
import { Code, Fold, html, Icon, Part, Status } from "../ui.js";
import { FileChips } from "./files.js";
import { Images } from "./images.js";
import { Markdown } from "./markdown.js";
import { isBelow } from "./turns.js";

/** Any `children` stand in for the message. */
export const Exchange = ({ turn, children }) => html`
  <${Said} ...${turn}>${children}<//>
  ${turn.items.map((item) => html`<${viewOf(item)} session=${turn.session} ...${item} />`)}
  <${FileChips} session=${turn.session} files=${turn.made} />
  ${turn.ending && turn.ending !== "stop" && html`<p><${Status} of=${turn.ending} /></p>`}
  ${turn.running && html`<div class="working" role="status" aria-label="Working"><i /><i /><i /></div>`}
`;

const viewOf = (item) => (item.call ? CallItem : "message" in item ? Said : Markdown);

function Said({ session, message, images, files, event, children }) {
  if (event) return html`<div class="event"><${Icon} name="event" /> <b>Event</b> <span class="plain">${message}</span></div>`;
  return html`
    <${Images} class="own" session=${session} images=${images} />
    <${FileChips} class="own" session=${session} files=${files} />
    ${children || (message && html`<div class="message plain">${message}</div>`)}
  `;
}

const CallItem = ({ session, call, below, questions, images }) => html`
  <${Call} call=${call} below=${below} />
  ${"progress" in call && html`<p class="progress line" role="status">${preview(valueText(call.progress))}</p>`}
  ${questions.map(
    ({ text, answer }) => html`<p class="question plain">${text}</p>
      ${answer !== null && html`<div class="message plain">${answer}</div>`}`,
  )}
  <${Images} session=${session} images=${images} />
`;

/** A sub-agent that has replied need not have done the job, so the calls `below` it have rows of their own. */
function Call({ call, below }) {
  const summary = html`
    <${Icon} name="tool" /> <b>${call.name}</b> <span class="line">${preview(argsText(call.args))}</span>
    <${Status} of=${call.status === "ok" && below.length ? "replied" : call.status} />
  `;
  const own = below.filter(({ id }) => !below.some((other) => isBelow(id, other)));
  const row = (each) => html`<${Call} call=${each} below=${below.filter(({ id }) => isBelow(id, each))} />`;
  return html`<${Fold} class="call" summary=${summary}>
      <${Part} title="Arguments"><${Code}>${toJson(call.args)}<//><//>
      ${call.result && html`<${Part} title="Result"><${Code}>${call.result}<//><//>`}
    <//>
    ${own.length > 0 && html`<div class="below">${own.map(row)}</div>`}`;
}
