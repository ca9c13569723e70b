// What an open turn needs from the user: decisions, an answer, or a push to go on.
import { fromJson, moment, plural } from "../format.js";
import { Badge, html, Icon } from "../ui.js";
import { resume } from "./actions.js";
import { Args, Decision } from "./decision.js";
import { onCard, setOnCard } from "./unsent.js";

const HEADINGS = { approval: "Approval needed", unknown_outcome: "Outcome unknown", question: "Question" };
const LAST_ATTEMPTS = { running: "Still running", finished: "Finished" };
const DECIDED = { approve: "will run", edit: "will run as edited", reject: "will not run" };

export const headingOf = (call) => LAST_ATTEMPTS[call.lastAttempt] ?? HEADINGS[call.reason];

export function Waiting({ session, run }) {
  const busy = Boolean(run) || session.running;
  if (session.pending.length) return html`<${Cards} session=${session} busy=${busy} />`;
  return (
    session.status === "unfinished" &&
    !busy &&
    html`<div class="card unfinished">
      <span>This turn is not finished. Its steps so far are saved.</span>
      <button class="primary" onClick=${() => resume()}>Resume</button>
    </div>`
  );
}

/** The server takes the decisions together, so they are sent once each of the user's own cards has one. */
function Cards({ session, busy }) {
  const own = session.pending.filter((call) => !call.approver);
  const decisions = () => own.map((call) => onCard(session, call).decision).filter(Boolean);
  const send = () => resume({ decisions: decisions() }, own);
  const withdraw = (call) => resume({ decisions: [{ type: "withdraw", call_id: call.id }] });
  const card = (call) => {
    const { decision } = onCard(session, call);
    const onDecide = (made) => {
      setOnCard(session, call, { decision: made && { ...made, call_id: call.id, args: call.args } });
      if (decisions().length === own.length) send();
    };
    return html`<fieldset
      key=${`${session.id} ${call.id}`} class="card" disabled=${busy} aria-label=${`${headingOf(call)}: ${call.name}`}
    >
      <header>
        <${Icon} name="approval" /> <b>${headingOf(call)}</b> <code>${call.name}</code>
        ${call.inCopy && html`<${Badge} tone="warn">in a copy<//>`}
        ${decision && !call.lastAttempt && html`<${Badge} tone="info">${DECIDED[decision.type]}<//>`}
      </header>
      <p>${call.description}</p>
      ${call.expiresAt && html`<p>Unless it is decided by ${moment(call.expiresAt)}, it is declined.</p>`}
      ${call.messages.map((text) => html`<p class="plain"><b>The user has since written:</b> ${text}</p>`)}
      ${
        call.reason === "question"
          ? html`<${Question} session=${session} call=${call} />`
          : own.includes(call)
            ? html`<${Decision} session=${session} call=${call} decision=${decision} onDecide=${onDecide} />`
            : html`<${Args} args=${call.args} />`
      }
      ${
        call.approver &&
        call.reason === "approval" &&
        html`<div class="buttons"><button onClick=${() => withdraw(call)}>Withdraw</button></div>`
      }
    </fieldset>`;
  };
  const left = own.length - decisions().length;
  const rest = left
    ? html`<p class="faint" role="status">Waiting for ${plural(left, "more decision")}.</p>`
    : html`<div class="buttons"><button class="primary" onClick=${send}>Send the decisions again</button></div>`;
  return [session.pending.map(card), left < own.length && !busy && rest];
}

function Question({ session, call }) {
  const onSubmit = (event) => {
    event.preventDefault();
    const { answer, json } = event.target.elements;
    try {
      resume({ answer: json.checked ? fromJson(answer.value) : answer.value }, [call]);
    } catch (error) {
      answer.setCustomValidity(`This is not valid JSON: ${error.message}`);
      answer.reportValidity();
    }
  };
  const onInput = (event) => event.currentTarget.elements.answer.setCustomValidity("");
  return html`<form onSubmit=${onSubmit} onInput=${onInput}>
    <input
      name="answer" aria-label="Answer" required autocomplete="off" value=${onCard(session, call).text ?? ""}
      onInput=${({ target }) => setOnCard(session, call, { text: target.value })}
    />
    <div class="buttons">
      <button class="primary">Answer</button>
      <label><input type="checkbox" name="json" /> Send as JSON</label>
    </div>
  </form>`;
}
