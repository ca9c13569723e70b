// What an open turn needs from the user: decisions, an answer, or a push to go on.
import { fromJson, plural, toJson } from "../format.js";
import { Badge, Component, html, Icon } from "../ui.js";
import { resume } from "./actions.js";
import { Args, Decision } from "./decision.js";

const HEADINGS = { approval: "Approval needed", unknown_outcome: "Outcome unknown", question: "Question" };
const DECIDED = { approve: "will run", edit: "will run as edited", reject: "will not run" };

export function Waiting({ session, run }) {
  const busy = Boolean(run) || session.running;
  if (session.pending.length) {
    const key = toJson([session.id, session.pending]);
    return html`<${Cards}
      key=${key} session=${session} busy=${busy}
      mayDecide=${(call) => !call.approver} onSend=${(decisions) => resume({ decisions })}
      onWithdraw=${(call) => resume({ decisions: [{ type: "withdraw", call_id: call.id }] })}
    />`;
  }
  return (
    session.status === "unfinished" &&
    !busy &&
    html`<div class="card unfinished">
      <span>This turn has no reply yet. Its steps so far are saved.</span>
      <button class="primary" onClick=${() => resume()}>Resume</button>
    </div>`
  );
}

/** The server takes the decisions together, so they are sent once every card that `mayDecide` has one. */
export class Cards extends Component {
  /** By call id. */
  decisions = new Map();

  decide(call, decision) {
    if (decision) this.decisions.set(call.id, { ...decision, call_id: call.id, args: call.args });
    else this.decisions.delete(call.id);
    if (this.decisions.size === this.own().length) this.send();
    this.forceUpdate();
  }

  own = () => this.props.session.pending.filter(this.props.mayDecide);

  send = () => this.props.onSend([...this.decisions.values()]);

  render({ session, busy, mayDecide, onWithdraw }) {
    const card = (call) => {
      const decision = this.decisions.get(call.id);
      const onDecide = (decision) => this.decide(call, decision);
      return html`<fieldset class="card" disabled=${busy} aria-label=${`${HEADINGS[call.reason]}: ${call.name}`}>
        <header>
          <${Icon} name="approval" /> <b>${HEADINGS[call.reason]}</b> <code>${call.name}</code>
          ${call.inCopy && html`<${Badge} tone="warn">in a copy<//>`}
          ${decision && html`<${Badge} tone="info">${DECIDED[decision.type]}<//>`}
        </header>
        <p>${call.description}</p>
        ${call.messages.map((text) => html`<p class="plain"><b>The user has since written:</b> ${text}</p>`)}
        ${
          call.reason === "question"
            ? html`<${Question} />`
            : mayDecide(call)
              ? html`<${Decision} session=${session} call=${call} decision=${decision} onDecide=${onDecide} />`
              : html`<${Args} args=${call.args} />`
        }
        ${
          onWithdraw &&
          call.approver &&
          call.reason === "approval" &&
          html`<div class="buttons"><button onClick=${() => onWithdraw(call)}>Withdraw</button></div>`
        }
      </fieldset>`;
    };
    const left = this.own().length - this.decisions.size;
    const rest = left
      ? html`<p class="faint" role="status">Waiting for ${plural(left, "more decision")}.</p>`
      : html`<div class="buttons"><button class="primary" onClick=${this.send}>Send the decisions again</button></div>`;
    return [session.pending.map(card), this.decisions.size > 0 && !busy && rest];
  }
}

function Question() {
  const onSubmit = (event) => {
    event.preventDefault();
    const { answer, json } = event.target.elements;
    try {
      resume({ answer: json.checked ? fromJson(answer.value) : answer.value });
    } catch (error) {
      answer.setCustomValidity(`This is not valid JSON: ${error.message}`);
      answer.reportValidity();
    }
  };
  const onInput = (event) => event.currentTarget.elements.answer.setCustomValidity("");
  return html`<form onSubmit=${onSubmit} onInput=${onInput}>
    <input name="answer" aria-label="Answer" required autocomplete="off" />
    <div class="buttons">
      <button class="primary">Answer</button>
      <label><input type="checkbox" name="json" /> Send as JSON</label>
    </div>
  </form>`;
}
