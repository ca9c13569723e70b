// Trying a turn again in a copy of its session.
import { html, Icon } from "../ui.js";
import { reporting, sendMessage } from "./actions.js";
import { get, post, request, sessionPath } from "./api.js";
import { attachmentsOf } from "./attachments.js";
import { loadSessions } from "./loading.js";
import { atSession, go, href, state, update } from "./state.js";
import { forgetUnsent } from "./unsent.js";

export const askToFork = reporting(async (turn) => {
  const { session: sessionId, number, message } = turn;
  const { turns } = await get(sessionPath(sessionId, "/trace"), { turn: number });
  const answered = turns[0].steps.find(({ kind, details }) => kind === "model" && !details.error);
  const model = (!state.agent.userId && answered?.details.model) || state.agent.model;
  update({ dialog: { kind: "fork", sessionId, number, message, model, attachments: await attachmentsOf(turn) } });
});

/** Shows the two side by side. A fork that fails before any call is removed, and its dialog comes back. */
export const fork = reporting(async (dialog) => {
  const { sessionId, number, message, attachments } = dialog;
  // The agent's own model may be an object, which no name would load.
  const model = dialog.model === state.agent.model ? "" : dialog.model;
  const before = state.route;
  const copy = await post(sessionPath(sessionId, "/fork"), { turn: number - 1 });
  go({ ...atSession(copy.id), versus: sessionId, turn: number });
  const run = await sendMessage({ sessionId: copy.id, number, message, attachments }, model);
  if (!run.failure || run.calls.size) return;
  await request("DELETE", sessionPath(copy.id), { userId: copy.userId });
  forgetUnsent(copy.id);
  if (state.route.session === copy.id) go({ ...atSession(null), ...before }, { replace: true });
  update({ error: "", dialog: { ...dialog, fault: run.failure.message } });
  await loadSessions();
});

export function ForkedFrom({ session: { forkedFrom, turns } }) {
  const { sessionId, turn: shared } = forkedFrom;
  const turn = Math.min(shared + 1, turns);
  return html`<p class="origin">
    <${Icon} name="fork" /> ${shared ? `Forked after turn ${shared}` : "Forked from the start"}
    ${
      sessionId
        ? html`<a href=${href({ ...atSession(sessionId), turn })}>Original</a>
            <a href=${href({ versus: sessionId, turn })}>Compare</a>`
        : html`<span>(the original has been deleted)</span>`
    }
  </p>`;
}
