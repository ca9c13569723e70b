// Exactly what a model was sent.
import { count, imageText, plural, toJson } from "../format.js";
import { Badge, Choice, Code, Component, Fold, html } from "../ui.js";
import { messageChanges, TextChanges } from "./changes.js";

const TONES = { added: "good", removed: "bad", changed: "warn" };
const SETTINGS = { tools: "Tools", schema: "Reply schema", stop: "Stop texts", parameters: "Parameters" };
// A setting was left to the provider, or the trace is older than this record.
const UNSET = "none recorded";

export class Request extends Component {
  state = { view: this.props.previous ? "Changes" : "Messages" };

  render({ request, previous }, { view }) {
    const options = [...(previous ? ["Changes"] : []), "Messages", "JSON"];
    return html`<section class="part request">
      <header>
        <h4>Sent: ${plural(request.messages.length, "message")}, ${plural(request.tools.length, "tool")}</h4>
        <${Choice} label="View" options=${options} value=${view} onChoose=${(view) => this.setState({ view })} />
      </header>
      <${Sampling} request=${request} />
      ${view === "Changes" && html`<${Changes} request=${request} previous=${previous} />`}
      ${view === "Messages" && html`<${Whole} request=${request} />`}
      ${view === "JSON" && html`<${Code}>${toJson(request)}<//>`}
    </section>`;
  }
}

function Sampling({ request: { temperature, max_tokens } }) {
  const limit = max_tokens ? count(max_tokens) : UNSET;
  return html`<p class="faint sampling">Temperature: ${temperature ?? UNSET} · Token limit: ${limit}</p>`;
}

const Whole = ({ request }) => [
  request.messages.map((message) => html`<${Message} message=${message} />`),
  Object.keys(SETTINGS).map((name) => html`<${Setting} name=${name} request=${request} />`),
];

function Changes({ request, previous }) {
  const items = messageChanges(previous.messages, request.messages).map(({ change, messages, before }) => {
    const shown = messages.map((message) => html`<${Message} message=${message} change=${change} before=${before} />`);
    if (change !== "same" && messages.length <= 3) return shown;
    const label = change === "same" ? "as in the previous request" : change;
    return html`<${Fold} class="minor" summary=${`${plural(messages.length, "message")} ${label}`}>${shown}<//>`;
  });
  const changed = Object.keys(SETTINGS).filter((name) => settingText(previous, name) !== settingText(request, name));
  return [items, changed.map((name) => html`<${Setting} name=${name} request=${request} previous=${previous} />`)];
}

function Message({ message, change, before }) {
  const text = messageText(message);
  return html`<div class="sent ${change}">
    <h5>
      ${message.role} ${message.tool_call_id && html`<span class="faint">${message.tool_call_id}</span>`}
      ${TONES[change] && html`<${Badge} tone=${TONES[change]}>${change}<//>`}
    </h5>
    ${before ? html`<${TextChanges} before=${messageText(before)} after=${text} />` : html`<${Code}>${text}<//>`}
  </div>`;
}

function Setting({ name, request, previous }) {
  const text = settingText(request, name);
  const before = previous ? settingText(previous, name) : "";
  if (!text && !before) return null;
  const change = previous && (text && before ? "changed" : text ? "added" : "removed");
  const summary = [SETTINGS[name], change && html`<${Badge} tone=${TONES[change]}>${change}<//>`];
  return html`<${Fold} class="minor" summary=${summary}>
    ${previous ? html`<${TextChanges} before=${before} after=${text} />` : html`<${Code}>${text}<//>`}
  <//>`;
}

function messageText(message) {
  const calls = (message.tool_calls ?? []).map((call) => `${call.function.name} ${call.function.arguments}`);
  return [...(message.images ?? []).map(imageText), message.content, ...calls].filter(Boolean).join("\n");
}

const settingText = (request, name) => (request[name] && request[name].length !== 0 ? toJson(request[name]) : "");
