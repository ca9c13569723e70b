// Filling the state from the server. Nothing here reads more for a long session than for a short one.
import { get, hasKey, sessionPath } from "./api.js";
import { currentRun, state, update } from "./state.js";

const SESSIONS_PAGE = 50;
const TURNS_PAGE = 20;
const RETRY_MS = 1000;

export function report(error) {
  if (error.status === 401) {
    update({ dialog: state.dialog?.kind === "key" ? state.dialog : { kind: "key", refused: hasKey() } });
  } else if (error.status !== 0) {
    update({ error: error.message });
  } else if (!state.offline) {
    update({ offline: true });
    reconnect();
  }
}

async function reconnect() {
  do await new Promise((wake) => setTimeout(wake, RETRY_MS));
  while (await get("agent").then(() => false, (error) => error.status === 0));
  update({ offline: false });
  loadAll();
}

/** Of overlapping calls only the latest changes the state, whichever is answered first. */
function loader(load) {
  let latest = 0;
  return async (...args) => {
    const mine = ++latest;
    try {
      const values = await load(...args);
      if (mine === latest) update(values);
    } catch (error) {
      // A new session is named a moment before it is stored.
      if (mine === latest && !(error.status === 404 && currentRun())) report(error);
    }
  };
}

const loadAgent = loader(async () => ({ agent: await get("agent") }));

export const loadSessions = loader(async (kept = []) => {
  const { q, waiting } = state.route;
  const { sessions } = await get("sessions", { q, waiting, limit: SESSIONS_PAGE, offset: kept.length });
  const fresh = sessions.filter((session) => !kept.some(({ id }) => id === session.id));
  return { sessions: [...kept, ...fresh], moreSessions: sessions.length === SESSIONS_PAGE };
});

export const loadOpen = loader(async () => {
  const { session, versus, turn } = state.route;
  const [open, other] = await Promise.all([session, versus].map((id) => (id ? read(id, Number(turn)) : null)));
  return { open, versus: other };
});

export const loadPoints = loader(async () => {
  const id = state.route.session;
  // Whatever fails here fails in `loadOpen` too, which reports it.
  return { points: id ? await get(sessionPath(id, "/stats")).then(({ points }) => points, () => []) : [] };
});

export const loadAll = () => Promise.all([loadAgent(), loadSessions(), loadOpen(), loadPoints()]);

/** The page of messages that holds the wanted turn, or else the last, and that turn's trace. */
async function read(id, wanted) {
  let session = await get(sessionPath(id), { last: TURNS_PAGE });
  const number = Number.isInteger(wanted) && wanted > 0 ? Math.min(wanted, session.turns) : session.turns;
  const end = session.turns - TURNS_PAGE * Math.floor((session.turns - number) / TURNS_PAGE);
  if (end < session.turns) session = await get(sessionPath(id), { turn: end, last: TURNS_PAGE });
  const { turns } = number ? await get(sessionPath(id, "/trace"), { turn: number, last: 2 }) : { turns: [] };
  return { session, turns, number };
}

export function followRoute(before) {
  const changed = (...names) => names.some((name) => before[name] !== state.route[name]);
  if (changed("session", "user")) {
    update({ open: null, versus: null, points: [], error: "" });
    loadPoints();
  }
  if (changed("session", "user", "turn", "versus")) loadOpen();
  if (changed("user", "q", "waiting")) loadSessions();
}
