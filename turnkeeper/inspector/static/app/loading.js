// Filling the state from the server. A long session sends no more than a short one.
import { get, hasKey, sessionPath } from "./api.js";
import { refreshQueue } from "./queue-items.js";
import { currentRun, readRoute, startOver, state, update } from "./state.js";

const SESSIONS_PAGE = 50;
const MOST_SESSIONS_AT_ONCE = 1000;
const TURNS_PAGE = 20;
const PAUSE_MS = 1000;
const PAUSES_WHEN_IDLE = 3;

// The parts of the route that each thing is loaded from.
const LIST = ["user", "q", "waiting"];
const SESSION = ["user", "session"];
const TURN = [...SESSION, "turn", "versus"];

const changed = (before, names) => names.some((name) => before[name] !== state.route[name]);

export const pause = (ms = PAUSE_MS) => new Promise((wake) => setTimeout(wake, ms));

export function report(error) {
  if (error.status === 401 && state.agent) {
    startOver();
  } else if (error.status === 401) {
    update({ dialog: state.dialog?.kind === "key" ? state.dialog : { kind: "key", refused: hasKey() } });
  } else if (error.status !== 0) {
    update({ error: error.message });
  } else if (!state.offline) {
    update({ offline: true });
    reconnect();
  }
}

async function reconnect() {
  do await pause();
  while (
    await get("me").then(
      () => false,
      (error) => error.status === 0,
    )
  );
  update({ offline: false });
  loadAll();
}

/**
 * An answer is dropped if a later one has arrived, or if the route has changed in any of `names` meanwhile.
 * A poll that keeps failing shows its banner once, and the first that succeeds takes it down.
 */
function loader(names, load) {
  let started = 0;
  let shown = 0;
  let failure = null;
  return async (...args) => {
    const mine = ++started;
    const route = state.route;
    const wanted = () => mine > shown && !changed(route, names);
    try {
      const values = await load(...args);
      if (!wanted()) return;
      shown = mine;
      update({ ...values, ...(state.error === failure?.message && { error: "" }) });
      failure = null;
    } catch (error) {
      const isRepeat = state.agent && error.status && failure?.route === route && failure.message === error.message;
      if (!wanted() || isRepeat) return;
      failure = { route, message: error.message };
      report(error);
    }
  };
}

/** A caller who may not inspect still gets the chat and the approvals, without the model, tools and traces. */
const loadAgent = loader([], async () => {
  const { userId, roles, actions } = await get("me");
  const mayInspect = actions.includes("inspect");
  const agent = { ...(mayInspect ? await get("agent") : { tools: [], users: [] }), userId, roles, mayInspect };
  agent.mayApprove = actions.includes("approve");
  if (state.agent && state.agent.userId !== agent.userId) startOver();
  return { agent };
});

/** How many sessions the list is to show. */
let listed = SESSIONS_PAGE;

export const loadSessions = loader(LIST, async () => {
  const { q, waiting } = state.route;
  const found = [];
  const wanted = listed + 1; // One more shows whether there are more.
  for (let offset = 0; offset < wanted && found.length === offset; offset += MOST_SESSIONS_AT_ONCE) {
    const limit = Math.min(wanted - offset, MOST_SESSIONS_AT_ONCE);
    found.push(...(await get("sessions", { q, waiting, limit, offset })).sessions);
  }
  // A session that is used between two requests can be in both answers.
  const sessions = new Map(found.slice(0, wanted - 1).map((session) => [session.id, session]));
  return { sessions: [...sessions.values()], moreSessions: found.length === wanted };
});

export function showMoreSessions() {
  listed += SESSIONS_PAGE;
  loadSessions();
}

/** Someone who is signed in has a queue only if they hold a role. */
const loadQueue = loader([], async () => {
  const { userId, roles, mayApprove } = state.agent;
  if (!mayApprove || (userId && !roles.length)) return { queueLength: null };
  const [{ count }] = await Promise.all([get("approvals/count"), state.route.queue && refreshQueue()]);
  return { queueLength: count };
});

export const loadOpen = loader(TURN, async () => {
  const { session, versus, turn } = state.route;
  try {
    const [open, other] = await Promise.all([session, versus].map((id) => (id ? read(id, Number(turn)) : null)));
    return { open, versus: other, missing: "" };
  } catch (error) {
    // Not reported in the banner, which may be telling why the session is gone.
    if (error.status === 404) return { open: null, versus: null, missing: error.message };
    throw error;
  }
});

export const loadPoints = loader(SESSION, async () => {
  const id = state.agent.mayInspect && state.route.session;
  // Whatever fails here fails in `loadOpen` too, which reports it.
  return {
    points: id
      ? await get(sessionPath(id, "/stats")).then(
          ({ points }) => points,
          () => [],
        )
      : [],
  };
});

/** Who is signed in comes first, since that says how the route is read. */
export async function loadAll() {
  await loadAgent();
  if (!state.agent) return;
  readRoute();
  await Promise.all([loadSessions(), loadOpen(), loadPoints(), loadQueue()]);
}

/** Much happens without sending this page events: in another tab, by another approver, after Stop. */
export async function poll() {
  for (let tick = 1; ; tick++) {
    await pause();
    if (document.hidden || state.offline || !state.agent) continue;
    const isIdleTick = tick % PAUSES_WHEN_IDLE === 0;
    const { id, usedAt, running, status, pending, inbox } = state.open?.session ?? {};
    const isBehind = state.sessions?.some((row) => row.id === id && new Date(row.usedAt) > new Date(usedAt));
    const mayChange = pending?.some((call) => call.approver || call.reason === "unknown_outcome");
    const awaitsEvent = isIdleTick && inbox?.length > 0;
    if (currentRun() || running || status === "unfinished" || mayChange || isBehind || awaitsEvent) await loadOpen();
    if (running && !state.open?.session.running) await loadAll();
    if (state.route.queue || isIdleTick) await loadQueue();
    // A search is too dear to repeat, unless a badge in its results could go stale.
    const listIsLive = !state.route.q || state.sessions?.some((session) => session.pending.length);
    if ((isIdleTick && listIsLive) || state.sessions?.some((session) => session.running)) await loadSessions();
  }
}

/** The page of messages that holds the wanted turn, or else the last, and that turn's trace. */
async function read(id, wanted) {
  let session = await get(sessionPath(id), { last: TURNS_PAGE });
  const number = Number.isInteger(wanted) && wanted > 0 ? Math.min(wanted, session.turns) : session.turns;
  const end = session.turns - TURNS_PAGE * Math.floor((session.turns - number) / TURNS_PAGE);
  if (end < session.turns) session = await get(sessionPath(id), { turn: end, last: TURNS_PAGE });
  const traced = number && state.agent.mayInspect;
  const { turns } = traced ? await get(sessionPath(id, "/trace"), { turn: number, last: 2 }) : { turns: [] };
  return { session, turns, number };
}

export function followRoute(before) {
  if (!state.agent) return;
  if (changed(before, SESSION)) {
    update({ open: null, versus: null, missing: "", points: [], error: "" });
    loadPoints();
  }
  if (changed(before, TURN)) loadOpen();
  if (changed(before, LIST)) {
    listed = SESSIONS_PAGE;
    loadSessions();
  }
  if (changed(before, ["queue"])) loadQueue();
}
