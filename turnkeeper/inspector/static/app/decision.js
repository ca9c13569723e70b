// The body of an approval card. It shows a form or a decision, never both, so what it shows is what will run.
import { fromJson, toJson, valueText } from "../format.js";
import { Component, html } from "../ui.js";
import { post, sessionPath } from "./api.js";
import { onCard, setOnCard } from "./unsent.js";

export const Args = ({ args }) => html`<dl class="args">
  ${Object.entries(args).map(([name, value]) => html`<dt>${valueText(name)}</dt><dd>${valueText(value)}</dd>`)}
</dl>`;

/** A click puts other buttons in its place, so the second half of a double click would press one of those. */
function ignoreRepeat(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

/** `onDecide` takes a decision, or null when the user takes it back. */
export class Decision extends Component {
  state = { fault: "" };

  /** `mode` names the open form, and `text` is what has been typed in it. */
  typed = () => onCard(this.props.session, this.props.call);

  type(values, fault = "", then = undefined) {
    setOnCard(this.props.session, this.props.call, values);
    this.setState({ fault }, then);
  }

  /** The button that was pressed is about to go, and the focus with it. */
  keepFocus = () => this.box.querySelector("textarea, input, button").focus();

  open(mode, text = "") {
    this.type({ mode, text }, "", this.keepFocus);
  }

  decide(decision) {
    this.props.onDecide(decision);
    this.setState({ fault: "" }, this.keepFocus);
  }

  submit = async (event) => {
    event.preventDefault();
    const { mode, text } = this.typed();
    if (mode === "reject") return this.decide({ type: "reject", message: text || undefined });
    const { decision, repaired = text, fault } = await readEdit(this.props, text).catch((error) => ({ fault: error.message }));
    if (this.typed().mode !== mode || this.typed().text !== text) return;
    if (decision) this.decide(decision);
    else this.type({ text: repaired }, fault);
  };

  render({ decision }) {
    const body = decision ? this.decided() : this.typed().mode ? this.form() : this.choices();
    return html`<div class="decision" ref=${(box) => (this.box = box)} onClickCapture=${ignoreRepeat}>${body}</div>`;
  }

  choices() {
    const { call } = this.props;
    const buttons = {
      approve: html`<button class="primary" onClick=${() => this.decide({ type: "approve" })}>
        ${call.reason === "approval" ? "Approve" : "Run again"}
      </button>`,
      edit: html`<button onClick=${() => this.open("edit", toJson(call.args))}>Edit</button>`,
      reject: html`<button onClick=${() => this.open("reject")}>Reject</button>`,
    };
    // No decision runs a call whose attempt is still going or has its result, so there is only the turn to take on.
    const goOn = {
      running:
        call.allowedDecisions.includes("reject") &&
        html`<button class="aside" onClick=${() => this.decide({ type: "reject" })}>Go on without it</button>`,
      finished: html`<button class="primary" onClick=${() => this.decide({ type: call.allowedDecisions[0] })}>
        Continue
      </button>`,
    };
    return html`<${Args} args=${call.args} />
      <div key="choices" class="buttons">
        ${goOn[call.lastAttempt] ?? call.allowedDecisions.map((type) => buttons[type])}
      </div>`;
  }

  form() {
    const { mode, text } = this.typed();
    const { fault } = this.state;
    const field = { value: text, onInput: ({ target }) => this.type({ text: target.value }) };
    const rows = Math.min(text.split("\n").length + 1, 14);
    return html`<form onSubmit=${this.submit}>
      ${
        mode === "edit"
          ? html`<textarea class="mono" aria-label="Arguments" rows=${rows} spellcheck=${false} ...${field} />`
          : html`<${Args} args=${this.props.call.args} />
              <input aria-label="Reason" placeholder="Tell the model why (optional)" ...${field} />`
      }
      ${fault && html`<p class="fault" role="alert">${fault}</p>`}
      <div class="buttons">
        <button class=${mode === "edit" ? "primary" : "danger"}>
          ${mode === "edit" ? "Run as edited" : "Reject call"}
        </button>
        <button type="button" onClick=${() => this.open(null)}>Back</button>
      </div>
    </form>`;
  }

  decided() {
    const { call, decision } = this.props;
    return html`<${Args} args=${(decision.edited_action ?? call).args} />
      ${decision.message && html`<p class="plain">Reason: ${decision.message}</p>`}
      <div key="decided" class="buttons"><button onClick=${() => this.decide(null)}>Change</button></div>`;
  }
}

/** The server repairs arguments before it runs them, so a repair goes back into the form to be seen first. */
async function readEdit({ session: { id, userId }, call }, text) {
  const typed = parseArguments(text);
  const { args } = await post(sessionPath(id, "/check-edit"), { userId, callId: call.id, args: typed });
  if (toJson(args) === toJson(typed)) return { decision: { type: "edit", edited_action: { name: call.name, args } } };
  return { repaired: toJson(args), fault: "The arguments were corrected to fit the tool. Check them, then run again." };
}

function parseArguments(text) {
  if (!text.trim().startsWith("{")) throw new Error('Put the arguments in braces, as in {"name": "value"}.');
  try {
    return fromJson(text);
  } catch (error) {
    throw new Error(`The arguments are not valid JSON: ${error.message}`);
  }
}
