// What the user can do to a session.
import { ApiError, events, get, request, sessionPath } from "./api.js";
import { attached, setAttached } from "./images.js";
import { loadAll, loadOpen, loadSessions, pause, report } from "./loading.js";
import { atSession, go, state, update } from "./state.js";

// Other tabs may have added turns of their own since a message was sent.
const RECENT_TURNS = 5;

export async function send(message) {
  const { session: sessionId, model, user } = state.route;
  const number = (state.open?.session.turns ?? 0) + 1;
  const images = attached(sessionId);
  state.drafts.delete(sessionId);
  state.attachments.delete(sessionId);
  go({ turn: null }, { replace: true });
  const values = { sessionId, message, model, images: images.map(({ url }) => url) };
  const run = await stream("turns", values, { number, message, images });
  // The text of a message that was turned away is on the approver's card. Its images are not.
  if (run.turnedAway) update({ error: run.turnedAway });
  if (run.turnedAway && !images.length) return;
  if (!run.turnedAway && (run.finished || (run.accepted && (await wasStored(run, user))))) return;
  // A new session whose first message was not stored does not exist.
  if (!sessionId && state.route.session === run.sessionId) {
    const { error } = state;
    go({ session: null }, { replace: true });
    update({ error });
  }
  const draft = [message, state.drafts.get(sessionId)].filter(Boolean).join("\n\n");
  update({ drafts: state.drafts.set(sessionId, draft) });
  setAttached(sessionId, [...images, ...attached(sessionId)]);
}

/** Only the server knows, so this waits until it can be reached and has done with the turn. */
async function wasStored({ sessionId, number, message }, userId) {
  const isOurs = ({ role, turn, content }) => role === "user" && turn >= number && content === message;
  while (true) {
    try {
      const session = await get(sessionPath(sessionId), { userId, last: RECENT_TURNS });
      if (session.messages.some(isOurs)) return true;
      if (!session.running) return false;
    } catch (error) {
      if (error.status >= 400 && error.status < 500) return false;
    }
    await pause();
  }
}

/** `values` holds `decisions`, an `answer`, or nothing to go on with an unfinished turn. */
export function resume(values = {}) {
  const { session, model } = state.route;
  return stream(sessionPath(session, "/resume"), { ...values, model }, { number: state.open.session.turns });
}

export const remove = reporting(async (id) => {
  await request("DELETE", sessionPath(id));
  go(atSession(null), { replace: true });
  await loadSessions();
});

export const exportSession = reporting(async (id) => {
  const response = await request("GET", sessionPath(id, "/export"));
  download(`${id}.json`, await response.text());
});

export const showScenario = reporting(async (id) => {
  const response = await request("GET", sessionPath(id, "/scenario"));
  update({ dialog: { kind: "scenario", text: await response.text() } });
});

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export function reporting(action) {
  return (...args) => action(...args).catch(report);
}

const EVENTS = {
  session(run, { sessionId }) {
    const watched = run.sessionId === state.route.session;
    Object.assign(run, { sessionId, accepted: true });
    if (watched) go({ session: sessionId }, { replace: true });
  },
  text: (run, { text }) => (run.text += text),
  withdraw: (run) => (run.text = ""),
  call: (run, call) => run.calls.set(call.id, { ...call, status: "running" }),
  result: (run, call) => run.calls.set(call.id, call),
  // A waiting turn has a reply only when the message was not taken, because a call is an approver's.
  turn: (run, { pending, reply }) => Object.assign(run, { finished: true, turnedAway: pending.length > 0 && reply }),
  error(run, { error }) {
    throw new ApiError(error.message, 500);
  },
};

/** Takes a turn, and returns its run with any `failure`, which has been reported. */
export async function stream(path, values, facts) {
  const stopper = new AbortController();
  const run = { ...facts, sessionId: state.route.session, text: "", calls: new Map(), stop: () => stopper.abort() };
  update({ runs: [...state.runs, run], error: "" });
  try {
    for await (const [name, data] of events(path, values, stopper.signal)) {
      EVENTS[name]?.(run, data);
      if (name === "call" && run.sessionId === state.route.session) loadOpen();
      update();
    }
  } catch (error) {
    run.failure = stopper.signal.aborted ? null : error;
  }
  await loadAll();
  update({ runs: state.runs.filter((other) => other !== run) });
  if (run.failure) report(run.failure);
  return run;
}
