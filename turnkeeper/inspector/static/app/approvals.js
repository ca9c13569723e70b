// What an open turn needs from the user: decisions, an answer, or a push to go on.
import { fromJson, plural, toJson, valueText } from "../format.js";
import { Badge, Component, html, Icon } from "../ui.js";
import { resume } from "./actions.js";

const HEADINGS = { approval: "Approval needed", unknown_outcome: "Outcome unknown", question: "Question" };
const DECIDED = { approve: "will run", edit: "will run as edited", reject: "will not run" };

export function Waiting({ session, busy }) {
  if (session.pending.length) {
    const key = toJson(session.pending);
    return html`<${Cards} key=${key} pending=${session.pending} busy=${busy} />`;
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

/** The server takes the decisions together, so they are sent once every card has one. */
class Cards extends Component {
  state = { chosen: [] };

  decide(call, decision) {
    const others = this.state.chosen.filter((other) => other.call_id !== call.id);
    const chosen = [...others, { ...decision, call_id: call.id }];
    const complete = chosen.length === this.props.pending.length;
    this.setState({ chosen: complete ? [] : chosen });
    if (complete) resume({ decisions: chosen });
  }

  render({ pending, busy }, { chosen }) {
    const card = (call) => {
      const type = chosen.find((decision) => decision.call_id === call.id)?.type;
      return html`<fieldset class="card" disabled=${busy} aria-label=${`${HEADINGS[call.reason]}: ${call.name}`}>
        <header>
          <${Icon} name="approval" /> <b>${HEADINGS[call.reason]}</b> <code>${call.name}</code>
          ${type && html`<${Badge} tone="info">${DECIDED[type]}<//>`}
        </header>
        <p>${call.description}</p>
        ${
          call.reason === "question"
            ? html`<${Question} />`
            : html`<${Decision} call=${call} onDecide=${(decision) => this.decide(call, decision)} />`
        }
      </fieldset>`;
    };
    const left = plural(pending.length - chosen.length, "more decision");
    return [pending.map(card), chosen.length > 0 && html`<p class="faint" role="status">Waiting for ${left}.</p>`];
  }
}

class Decision extends Component {
  submit = (event) => {
    event.preventDefault();
    const { call, onDecide } = this.props;
    const { value } = event.target.elements.text;
    if (this.state.mode === "reject") return onDecide({ type: "reject", message: value || undefined });
    try {
      onDecide({ type: "edit", edited_action: { name: call.name, args: fromJson(value) } });
      this.setState({ fault: "" });
    } catch (error) {
      this.setState({ fault: `The arguments are not valid JSON: ${error.message}` });
    }
  };

  choose(mode, { currentTarget }) {
    const card = currentTarget.closest(".card");
    this.setState({ mode, fault: "" }, () => card.querySelector("textarea, input, button").focus());
  }

  render({ call, onDecide }, { mode, fault }) {
    const args = toJson(call.args);
    const table = html`<dl class="args">
      ${Object.entries(call.args).map(([name, value]) => html`<dt>${valueText(name)}</dt><dd>${valueText(value)}</dd>`)}
    </dl>`;
    const button = (label, next) =>
      html`<button key=${label} type="button" onClick=${(event) => this.choose(next, event)}>${label}</button>`;
    if (!mode) {
      return html`${table}
        <div class="buttons">
          <button class="primary" onClick=${() => onDecide({ type: "approve" })}>
            ${call.reason === "approval" ? "Approve" : "Run again"}
          </button>
          ${button("Edit", "edit")} ${button("Reject", "reject")}
        </div>`;
    }
    const rows = Math.min(args.split("\n").length + 1, 14);
    return html`<form onSubmit=${this.submit}>
      ${
        mode === "edit"
          ? html`<textarea
              name="text" class="mono" aria-label="Arguments" rows=${rows} spellcheck=${false} defaultValue=${args}
            />`
          : [table, html`<input name="text" aria-label="Reason" placeholder="Tell the model why (optional)" />`]
      }
      ${fault && html`<p class="fault" role="alert">${fault}</p>`}
      <div class="buttons">
        <button class=${mode === "edit" ? "primary" : "danger"}>
          ${mode === "edit" ? "Run as edited" : "Reject call"}
        </button>
        ${button("Back", null)}
      </div>
    </form>`;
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
