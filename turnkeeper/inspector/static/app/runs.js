// A turn that this page has started, from its request until it is known what the server made of it.
import { ApiError, events, get, request, sessionPath } from "./api.js";
import { loadAll, loadOpen, loadSessions, pause, report } from "./loading.js";
import { go, state, update } from "./state.js";
import { clearCards, forgetUnsent, giveBack, setUnsent, unsent } from "./unsent.js";

// Other tabs may have added turns of their own since a message was sent.
const RECENT_TURNS = 5;
const QUICK_PAUSE_MS = 250;
const NOT_RECEIVED = "The server did not take your message. It is back in the box.";

/** A UUID. `crypto.randomUUID` is missing on a page that is served over plain HTTP. */
export function newId() {
  const digit = (range) => crypto.getRandomValues(new Uint8Array(1))[0] % range;
  return "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, () => digit(16).toString(16));
}

/**
 * Takes a turn, and returns its run with any `failure`, which has been reported.
 * `facts` holds the `sessionId` and the turn's `number`. For a message it also holds `message`, `attachments`, and
 * `isNew` if that opens the session or `replaces` if the turn exists. For decisions or an answer it holds the ids of
 * the `cards`.
 */
export function takeTurn(path, values, facts) {
  const id = newId();
  // With this key the turn goes on if the page is closed or reloaded, and its message can be told from any other.
  return follow({ ...facts, id }, events("POST", path, { ...values, stream: true }, { "Idempotency-Key": id }));
}

/** Picks up a request that this tab made before it was reloaded. */
export const rejoin = (made) => follow(made, eventsOf(made), { rejoined: true });

/** While its message waits in the inbox, the session's events are another turn's. */
async function* eventsOf({ id, sessionId }) {
  const { inbox } = await get(sessionPath(sessionId), { last: 1 }).catch(() => ({ inbox: [] }));
  if (!inbox.some((item) => item.id === id)) yield* events("GET", sessionPath(sessionId, "/events"));
}

export async function stop(run) {
  run.stopped = true;
  await request("POST", sessionPath(run.request.sessionId, "/cancel")).catch(report);
}

const EVENTS = {
  session: (run) => (run.accepted = true),
  text: (run, { text }) => (run.text += text),
  withdraw(run, { kept }) {
    // Words beside a call are stored with it, and stay in view until that has loaded.
    const words = kept ? run.text : "";
    Object.assign(run, { text: "", kept: words });
    if (kept) loadOpen().then(() => run.kept === words && (run.kept = ""));
  },
  call(run, call) {
    run.calls.set(call.id, { ...call, status: "running" });
    if (run.sessionId === state.route.session) loadOpen();
  },
  progress: (run, { id, data }) => Object.assign(run.calls.get(id) ?? {}, { progress: data }),
  result: (run, call) => run.calls.set(call.id, call),
  // A waiting turn has a reply only when the message was not taken, because a call is an approver's.
  turn: (run, { pending, reply }) => Object.assign(run, { finished: true, turnedAway: pending.length > 0 && reply }),
  error(run, { error }) {
    throw new ApiError(error.message, 500);
  },
};

async function follow(made, stream, { rejoined = false } = {}) {
  // `sessionId` is where the run is shown. A new session has no address until its first message is stored.
  const sessionId = made.isNew ? undefined : made.sessionId;
  const run = { request: made, rejoined, sessionId, text: "", calls: new Map() };
  const hasMessage = "message" in made;
  update({ runs: [...state.runs, run], error: "" });
  if (hasMessage) watchUntilStored(run);
  try {
    for await (const [name, data] of stream) {
      EVENTS[name]?.(run, data);
      update();
    }
  } catch (error) {
    run.failure = run.stopped || (rejoined && error.status === 404) ? null : error;
  }
  run.ended = true;
  if (run.failure?.status === 0) report(run.failure);
  while (hasMessage && !(await isSettled(run))) await pause();
  await loadAll();
  update({ runs: state.runs.filter((other) => other !== run) });
  if (run.finished && made.cards) clearCards(made.sessionId, made.cards);
  if (hasMessage && !run.stored) notStored(run);
  if (run.failure && run.failure.status !== 0) report(run.failure);
  return run;
}

/** The stream does not say when the message is stored, and a slow model may send nothing for a long time. */
async function watchUntilStored(run) {
  while (!run.stored && !run.ended) {
    await pause(QUICK_PAUSE_MS);
    if (!run.ended) await lookForMessage(run).catch(() => null);
  }
}

/** Whether it is now certain that the message was stored, or that it never will be. */
async function isSettled(run) {
  const answered = !run.rejoined && run.failure?.status !== 0;
  // A typed yes is not among the messages, but a call that it released shows that it was taken.
  if (answered && !run.turnedAway && (run.finished || run.calls.size)) markStored(run);
  if (run.stored || (answered && (run.finished || !run.accepted))) return true;
  try {
    const { running, inbox } = await lookForMessage(run);
    // The inbox drops a message that has waited too long, unless its sender has stopped waiting.
    const waiting = inbox.find(({ id }) => id === run.request.id);
    if (waiting && (answered || waiting.paused || waiting.error)) markStored(run);
    return run.stored || (!waiting && (answered || !running));
  } catch (error) {
    return [401, 403, 404].includes(error.status);
  }
}

/** By its request id, since a hook may have changed its text. Returns the session. */
async function lookForMessage(run) {
  const session = await get(sessionPath(run.request.sessionId), { last: RECENT_TURNS });
  if (session.messages.some(({ requestId }) => requestId === run.request.id)) markStored(run);
  return session;
}

function markStored(run) {
  if (run.stored) return;
  const { sessionId, isNew, replaces } = run.request;
  Object.assign(run, { stored: true, sessionId });
  if (replaces) setUnsent(sessionId, { edit: null });
  if (isNew && !state.route.session && !state.route.queue) {
    setUnsent(sessionId, unsent(null));
    forgetUnsent(null);
    go({ session: sessionId }, { replace: true });
  }
  loadSessions();
}

function notStored({ request: { message, attachments, replaces }, sessionId, turnedAway, rejoined }) {
  if (replaces) return; // The turn is as it was, and an edit is still in its form.
  // The approver's card has the text of a message that was turned away, and the session its files, but not its images.
  if (!turnedAway || attachments.some(({ isImage }) => isImage)) giveBack(sessionId, { message, attachments });
  if (turnedAway || rejoined) update({ error: turnedAway || NOT_RECEIVED });
}
