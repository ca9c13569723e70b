// Taking a turn again in its place, with the same message or an edited one.
import { plural } from "../format.js";
import { Component, html } from "../ui.js";
import { chosenModel, reporting, sendMessage } from "./actions.js";
import { attachmentsOf } from "./attachments.js";
import { isSendKey } from "./composer.js";
import { takeTurn } from "./runs.js";
import { go, state, update } from "./state.js";
import { setUnsent, unsent } from "./unsent.js";

/** What the user should know before this turn is replaced, if anything. */
export function consequences({ number, items }) {
  const later = state.open.session.turns - number;
  return [
    later > 0 && `The ${later > 1 ? plural(later, "later turn") : "later turn"} will leave the conversation.`,
    (later > 0 || items.some(({ call }) => call)) && "Files go back to how they were, but nothing else that a tool did is undone.",
  ]
    .filter(Boolean)
    .join(" ");
}

export function askToRegenerate(turn) {
  const warning = consequences(turn);
  if (warning) update({ dialog: { kind: "regenerate", turn, warning } });
  else regenerate(turn);
}

/** The server sends the turn's own message again, so here it is only shown. */
export function regenerate({ session: sessionId, number, message, images, files }) {
  const attachments = [...images.map((image) => ({ ...image, isImage: true })), ...files];
  const values = { sessionId, replaceTurn: number, model: chosenModel() || undefined };
  go({ turn: null }, { replace: true });
  return takeTurn("turns", values, { sessionId, number, message, attachments, replaces: true });
}

export const startEdit = ({ session, number, message }) => setUnsent(session, { edit: { number, text: message } });

export const isEdited = ({ session, number }) => unsent(session).edit?.number === number;

/** Stands in for a turn's message. Its text is kept until the server has stored it. */
export class EditForm extends Component {
  componentDidMount() {
    this.box.focus();
  }

  onSubmit = reporting(async (event) => {
    event.preventDefault();
    if (!this.isReady()) return;
    const { turn } = this.props;
    const [message, model] = [unsent(turn.session).edit.text, chosenModel()];
    this.setState({ sending: true });
    const attachments = await attachmentsOf(turn).finally(() => this.setState({ sending: false }));
    go({ turn: null }, { replace: true });
    await sendMessage({ sessionId: turn.session, number: turn.number, message, attachments, replaces: true }, model);
  });

  isReady() {
    const { turn, busy } = this.props;
    const isEmpty = !unsent(turn.session).edit.text.trim() && !turn.images.length && !turn.files.length;
    return !busy && !this.state.sending && !isEmpty;
  }

  render({ turn }) {
    const { session, number } = turn;
    return html`<form class="edit" onSubmit=${this.onSubmit}>
      <textarea
        aria-label="Edited message" ref=${(box) => (this.box = box)} value=${unsent(session).edit.text}
        onInput=${({ target }) => setUnsent(session, { edit: { number, text: target.value } })}
        onKeyDown=${(event) => (isSendKey(event) ? this.onSubmit(event) : null)}
      />
      <p class="faint">${consequences(turn)}</p>
      <div class="buttons">
        <button type="button" onClick=${() => setUnsent(session, { edit: null })}>Cancel</button>
        <button class="primary" disabled=${!this.isReady()}>Send instead</button>
      </div>
    </form>`;
  }
}
