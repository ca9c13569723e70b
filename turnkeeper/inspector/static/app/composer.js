// The box for the next message.
import { html, IconButton } from "../ui.js";
import { chosenModel, send } from "./actions.js";
import { attach, AttachButton, Attached, attached } from "./attachments.js";
import { stop } from "./runs.js";
import { state } from "./state.js";
import { setUnsent, unsent } from "./unsent.js";

/** Enter also ends a composition in a Chinese or Japanese input method, which Safari reports only as code 229. */
export const isSendKey = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;

/** Takes the files of a paste or a drop. */
export function onFiles(event) {
  const { files, types } = event.clipboardData ?? event.dataTransfer;
  // Office programs copy a picture of the text along with it.
  if (!files.length || (event.clipboardData && types.includes("text/rtf"))) return;
  event.preventDefault();
  attach(files);
}

export function Composer({ run }) {
  const { session } = state.route;
  const { message = "" } = unsent(session);
  const attachments = attached(session);
  const isWhole = (message.trim() || attachments.length > 0) && attachments.every(({ url }) => url);
  const ready = !run && isWhole && (!session || state.open);
  const canStop = run?.accepted || run?.stored;
  const onSubmit = (event) => {
    event.preventDefault();
    if (ready) send();
  };
  const pending = state.open?.session.pending ?? [];
  const ownHint = pending.length ? "Decide above, or decline with a new message" : "Send a message";
  const hint = pending.some((call) => call.approver) ? "Write to the approver" : ownHint;
  // Stop stands beside Send, not in its place, so that a double click on one cannot land on the other.
  return html`<form class="composer" onSubmit=${onSubmit} onPaste=${onFiles}>
    <${Attached} />
    <textarea
      id="message" aria-label="Message" placeholder=${hint} value=${message}
      onInput=${({ target }) => setUnsent(session, { message: target.value })}
      onKeyDown=${(event) => (isSendKey(event) ? onSubmit(event) : null)}
    />
    <input
      aria-label="Model" title="The model for the next turn" placeholder=${state.agent?.model} spellcheck=${false}
      readonly=${Boolean(state.agent?.userId)} value=${chosenModel()}
      onInput=${({ target }) => setUnsent(session, { model: target.value.trim() })}
    />
    <div class="buttons">
      <${AttachButton} />
      ${canStop && html`<${IconButton} class="square" icon="stop" label="Stop" onClick=${() => stop(run)} />`}
      <${IconButton} class="primary square" type="submit" icon="send" label="Send" disabled=${!ready} />
    </div>
  </form>`;
}
