// The box for the next message.
import { html, IconButton } from "../ui.js";
import { send } from "./actions.js";
import { attach, AttachButton, Attached, attached } from "./images.js";
import { go, state, update } from "./state.js";

export function Composer({ run }) {
  const { session, model = "" } = state.route;
  const draft = state.drafts.get(session) ?? "";
  const ready = !run && (draft.trim() || attached(session).length > 0) && (!session || state.open);
  const onSubmit = (event) => {
    event.preventDefault();
    if (ready) send(draft);
  };
  const onInput = ({ target }) => update({ drafts: state.drafts.set(session, target.value) });
  // Enter also ends a composition in a Chinese or Japanese input method, which Safari reports only as code 229.
  const onKeyDown = (event) =>
    event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229 ? onSubmit(event) : null;
  const onFiles = (event) => {
    const { files, types } = event.clipboardData ?? event.dataTransfer;
    // Office programs copy a picture of the text along with it.
    if (!files.length || (event.clipboardData && types.includes("text/rtf"))) return;
    event.preventDefault();
    attach(files);
  };
  const onDragOver = (event) => (event.dataTransfer.types.includes("Files") ? event.preventDefault() : null);
  const pending = state.open?.session.pending ?? [];
  const ownHint = pending.length ? "Decide above, or decline with a new message" : "Send a message";
  const hint = pending.some((call) => call.approver) ? "Write to the approver" : ownHint;
  // Stop stands beside Send, not in its place, so that a double click on one cannot land on the other.
  return html`<form class="composer" onSubmit=${onSubmit} onPaste=${onFiles} onDrop=${onFiles} onDragOver=${onDragOver}>
    <${Attached} />
    <textarea
      id="message" aria-label="Message" placeholder=${hint} value=${draft} onInput=${onInput} onKeyDown=${onKeyDown}
    />
    <input
      aria-label="Model" title="The model for the next turn" placeholder=${state.agent?.model} spellcheck=${false}
      readonly=${Boolean(state.agent?.userId)} value=${model}
      onInput=${({ target }) => go({ model: target.value.trim() }, { replace: true })}
    />
    <div class="buttons">
      <${AttachButton} />
      ${run?.accepted && html`<${IconButton} class="square" icon="stop" label="Stop" onClick=${run.stop} />`}
      <${IconButton} class="primary square" type="submit" icon="send" label="Send" disabled=${!ready} />
    </div>
  </form>`;
}
