// What the user can do to a session.
import { request, sessionPath } from "./api.js";
import { asRequest } from "./attachments.js";
import { loadOpen, loadSessions, report } from "./loading.js";
import { newId, stop, takeTurn } from "./runs.js";
import { atSession, go, state, update } from "./state.js";
import { forgetUnsent, setUnsent, unsent } from "./unsent.js";

/** The model for the open session's next turn: the one typed in, or else that of its last. Empty: the agent's own. */
export function chosenModel() {
  if (state.agent?.userId) return "";
  return unsent(state.route.session).model ?? state.open?.session.model ?? "";
}

/** Sends what is in the message box. */
export function send() {
  const { session } = state.route;
  const { message = "", attachments = [] } = unsent(session);
  const number = (state.open?.session.turns ?? 0) + 1;
  setUnsent(session, { message: "", attachments: [] });
  go({ turn: null }, { replace: true });
  return sendMessage({ sessionId: session ?? newId(), isNew: !session, number, message, attachments }, chosenModel());
}

/** See `takeTurn` for the `facts`. */
export function sendMessage(facts, model) {
  const { sessionId, number, message, attachments, replaces } = facts;
  const options = { model: model || undefined, replaceTurn: replaces ? number : undefined };
  return takeTurn("turns", { sessionId, message, ...asRequest(attachments), ...options }, facts);
}

/** `values` holds `decisions` or an `answer` for the `calls`, or nothing to go on with an unfinished turn. */
export function resume(values = {}, calls = []) {
  const { id: sessionId, turns: number } = state.open.session;
  const model = unsent(sessionId).model || undefined;
  const cards = calls.map(({ id }) => id);
  return takeTurn(sessionPath(sessionId, "/resume"), { ...values, model }, { sessionId, number, cards });
}

export const remove = reporting(async (id) => {
  go(atSession(null), { replace: true });
  await Promise.all(state.runs.filter((run) => run.sessionId === id).map(stop));
  await request("DELETE", sessionPath(id));
  forgetUnsent(id);
  await loadSessions();
});

/** A title that is refused comes back in its dialog. */
export async function rename(session, title) {
  try {
    await request("PATCH", sessionPath(session.id), { title });
    await Promise.all([loadSessions(), loadOpen()]);
  } catch (error) {
    update({ dialog: { kind: "rename", session, title, fault: error.message } });
  }
}

export const exportSession = reporting(async (id) => {
  const response = await request("GET", sessionPath(id, "/export"));
  download(`${id}.json`, await response.text());
});

export const showScenario = reporting(async (id) => {
  const response = await request("GET", sessionPath(id, "/scenario"));
  update({ dialog: { kind: "scenario", text: await response.text() } });
});

/** `content` is a text or a Blob. */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export function reporting(action) {
  return (...args) => action(...args).catch(report);
}
