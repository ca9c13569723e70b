// The modal dialogs. `state.dialog.kind` names the open one.
import { plural, titleOf } from "../format.js";
import { Code, html } from "../ui.js";
import { download, remove, rename } from "./actions.js";
import { setKey } from "./api.js";
import { fork } from "./forks.js";
import { loadAll } from "./loading.js";
import { regenerate } from "./replacing.js";
import { state, update } from "./state.js";

const DIALOGS = {
  fork: (dialog) => ({
    title: `Fork at turn ${dialog.number}`,
    action: "Run the fork",
    submit: ({ message, model }) => fork({ ...dialog, message: message.value, model: model.value.trim() }),
    body: html`
      <p>A new session keeps the turns before this one, then takes this message. Its tools really run.</p>
      <label>
        Message <textarea name="message" rows="4" required=${!dialog.attachments.length} defaultValue=${dialog.message} />
      </label>
      ${dialog.attachments.length > 0 && html`<p>With ${dialog.attachments.map(({ name }) => name).join(", ")}.</p>`}
      <label>
        Model
        <input
          name="model" readonly=${Boolean(state.agent?.userId)}
          placeholder=${state.agent?.model} defaultValue=${dialog.model}
        />
      </label>
      ${dialog.fault && html`<p class="fault" role="alert">${dialog.fault}</p>`}
    `,
  }),

  regenerate: ({ turn, warning }) => ({
    title: `Regenerate turn ${turn.number}?`,
    action: "Regenerate",
    submit: () => regenerate(turn),
    body: html`<p>${warning}</p>`,
  }),

  rename: ({ session, title = session.title, fault }) => ({
    title: "Rename this session",
    action: "Rename",
    submit: ({ name }) => rename(session, name.value),
    body: html`
      <label>Title <input name="name" required autocomplete="off" defaultValue=${title} /></label>
      ${fault && html`<p class="fault" role="alert">${fault}</p>`}
    `,
  }),

  scenario: ({ text }) => ({
    title: "Save as scenario",
    action: "Download",
    submit: () => download("scenario.yaml", text),
    body: html`
      <p>Check what it expects, then run it with <code>turnkeeper eval scenario.yaml</code>.</p>
      <${Code}>${text}<//>
    `,
  }),

  delete: ({ session }) => ({
    title: "Delete this session?",
    action: "Delete",
    tone: "danger",
    submit: () => remove(session.id),
    body: html`<p>“${titleOf(session)}” and its ${plural(session.turns, "turn")} will be gone for good.</p>`,
  }),

  key: ({ refused }) => ({
    title: "API key",
    action: "Use key",
    submit: ({ key }) => {
      setKey(key.value.trim());
      loadAll();
    },
    body: html`
      <p class=${refused ? "fault" : ""}>
        ${refused ? "The server did not accept that key." : "Sign in with your key. Only this tab keeps it."}
      </p>
      <label>Key <input name="key" type="password" required pattern="[ -~]+" autocomplete="off" /></label>
    `,
  }),
};

const show = (dialog) => dialog?.open === false && queueMicrotask(() => dialog.showModal());

export function Dialog({ dialog }) {
  const { title, body, action, tone = "primary", submit } = DIALOGS[dialog.kind](dialog);
  const onClose = () => state.dialog === dialog && update({ dialog: null });
  const onSubmit = (event) => {
    event.preventDefault();
    event.target.closest("dialog").close();
    onClose();
    submit(event.target.elements);
  };
  return html`<dialog ref=${show} aria-label=${title} onClose=${onClose}>
    <form onSubmit=${onSubmit}>
      <h2>${title}</h2>
      ${body}
      <div class="buttons">
        <button type="button" onClick=${({ target }) => target.closest("dialog").close()}>Cancel</button>
        <button class=${tone}>${action}</button>
      </div>
    </form>
  </dialog>`;
}
