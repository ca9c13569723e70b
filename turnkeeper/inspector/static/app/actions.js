// What the user can do to a session.
import { ApiError, events, post, request, sessionPath } from "./api.js";
import { loadAll, loadOpen, loadSessions, report } from "./loading.js";
import { atSession, go, state, update } from "./state.js";

// Requests that stream nothing send no event, so a running turn's steps are read again on a timer.
const REFRESH_MS = 2000;

export async function send(message, number = (state.open?.session.turns ?? 0) + 1) {
  const { session: sessionId, model } = state.route;
  state.drafts.delete(sessionId);
  if (!state.route.versus) go({ turn: null }, { replace: true });
  const run = await stream("turns", { sessionId, message, model }, { number, message });
  const stored = run.finished || (state.open?.session.id === run.sessionId && state.open?.session.turns >= number);
  if (!stored && !state.drafts.get(run.sessionId)) state.drafts.set(run.sessionId, message);
  update();
}

/** `values` holds `decisions`, an `answer`, or nothing to go on with an unfinished turn. */
export function resume(values = {}) {
  const { session, model } = state.route;
  return stream(sessionPath(session, "/resume"), { ...values, model }, { number: state.open.session.turns });
}

/** Run turn `number` again in a copy of the session, and show the two side by side. */
export const fork = reporting(async (number, message, model) => {
  const original = state.route.session;
  const copy = await post(sessionPath(original, "/fork"), { turn: number - 1 });
  go({ ...atSession(copy.id), versus: original, turn: number, model });
  await send(message, number);
});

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

function reporting(action) {
  return (...args) => action(...args).catch(report);
}

const EVENTS = {
  session(run, { sessionId }) {
    const watched = run.sessionId === state.route.session;
    run.sessionId = sessionId;
    if (watched) go({ session: sessionId }, { replace: true });
  },
  text: (run, { text }) => (run.text += text),
  withdraw: (run) => (run.text = ""),
  call: (run, call) => run.calls.set(call.id, { ...call, status: "running" }),
  result: (run, call) => run.calls.set(call.id, call),
  turn: (run) => (run.finished = true),
  error(run, { error }) {
    throw new ApiError(error.message, 500);
  },
};

async function stream(path, values, facts) {
  const stopper = new AbortController();
  const run = { ...facts, sessionId: state.route.session, text: "", calls: new Map(), stop: () => stopper.abort() };
  const refresh = () => run.sessionId === state.route.session && loadOpen();
  const timer = setInterval(refresh, REFRESH_MS);
  let failure;
  update({ runs: [...state.runs, run], error: "" });
  try {
    for await (const [name, data] of events(path, values, stopper.signal)) {
      EVENTS[name]?.(run, data);
      if (name === "call") refresh();
      update();
    }
  } catch (error) {
    failure = stopper.signal.aborted ? null : error;
  }
  clearInterval(timer);
  await loadAll();
  update({ runs: state.runs.filter((other) => other !== run) });
  if (failure) report(failure);
  return run;
}
