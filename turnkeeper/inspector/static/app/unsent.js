// What the user has typed, attached or decided, and the server does not have yet. It outlasts a reload of the tab.
import { fromJson, toJson } from "../format.js";
import { state, update } from "./state.js";

const NEW_SESSION = "";
let storageKey;

/** Any of `message`, `attachments`, `model`, `edit` (an earlier turn's `number` and new `text`) and `cards`. */
export const unsent = (sessionId) => state.unsent.get(sessionId ?? NEW_SESSION) ?? {};

export function setUnsent(sessionId, values) {
  update({ unsent: state.unsent.set(sessionId ?? NEW_SESSION, { ...unsent(sessionId), ...values }) });
}

export const forgetUnsent = (sessionId) => state.unsent.delete(sessionId ?? NEW_SESSION);

/** Puts a message back in its box, before whatever has been typed there since. */
export function giveBack(sessionId, { message, attachments = [] }) {
  const since = unsent(sessionId);
  setUnsent(sessionId, {
    message: [message, since.message].filter(Boolean).join("\n\n"),
    attachments: [...attachments, ...(since.attachments ?? [])],
  });
}

const shownOn = (call) => toJson([call.name, call.args, call.reason, call.lastAttempt]);

/** The `decision`, open form (`mode`) and `text` of a card. They lapse if the card comes to show anything else. */
export function onCard(session, call) {
  const card = unsent(session.id).cards?.[call.id];
  return card?.shown === shownOn(call) ? card : {};
}

export function setOnCard(session, call, values) {
  const card = { ...onCard(session, call), ...values, shown: shownOn(call) };
  setUnsent(session.id, { cards: { ...unsent(session.id).cards, [call.id]: card } });
}

export function clearCards(sessionId, callIds) {
  const others = Object.entries(unsent(sessionId).cards ?? {}).filter(([id]) => !callIds.includes(id));
  setUnsent(sessionId, { cards: Object.fromEntries(others) });
}

/** Call as the page goes. A tab has room for a few megabytes, so large attachments keep only their names. */
export function saveUnsent() {
  if (!(storageKey in sessionStorage)) return; // Signing in or out has cleared the storage.
  const values = { sessions: [...state.unsent], requests: state.runs.map((run) => run.request) };
  const withoutData = (name, value) => (name === "attachments" ? value.map(({ name }) => ({ name })) : value);
  try {
    sessionStorage.setItem(storageKey, JSON.stringify(values));
  } catch {
    sessionStorage.setItem(storageKey, JSON.stringify(values, withoutData));
  }
}

/** Call once it is known who is signed in. Returns the requests that were on their way. */
export function restoreUnsent() {
  storageKey = `turnkeeper-unsent ${toJson(state.agent.userId)}`;
  const { sessions = [], requests = [] } = fromJson(sessionStorage.getItem(storageKey) ?? "{}");
  sessionStorage.setItem(storageKey, "{}");
  for (const [sessionId, { message, attachments, ...rest }] of sessions) {
    setUnsent(sessionId, { ...rest, ...unsent(sessionId) });
    giveBack(sessionId, { message, attachments });
  }
  return requests;
}
