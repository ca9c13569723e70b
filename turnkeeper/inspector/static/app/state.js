// All that the page shows. The route is kept in the URL's hash; the rest is loaded from it.
// Only the search words, `q`, stay out of the URL, because the tab's history outlasts a sign-in.

export const state = {
  /** Any of: session, turn, versus (the session to compare with), user, q, waiting, queue, pane. */
  route: {},
  agent: null,
  sessions: null,
  moreSessions: false,
  /** How many sessions wait for the caller as an approver. Null for one who may not see the queue. */
  queueLength: null,
  queueLoaded: false,
  /** The open session: `{session, turns, number}`, where `turns` holds the trace of turn `number`. */
  open: null,
  /** Why there is none, though the route names one. */
  missing: "",
  /** The same for `route.versus`. */
  versus: null,
  points: [],
  /** The turns that this page is streaming. */
  runs: [],
  /** What the server does not have yet, by session id. See unsent.js. */
  unsent: new Map(),
  /** The file that is open: `{session, name, version}`. */
  file: null,
  dialog: null,
  error: "",
  offline: false,
};

export const changes = new EventTarget();

export function update(values = {}) {
  Object.assign(state, values);
  changes.dispatchEvent(new Event("state"));
}

export const query = (values) => String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));

export const href = (values) => `#${query({ ...state.route, ...values, q: null })}`;

/** The route's changes for opening a session, or a new one. */
export const atSession = (session) => ({ session, turn: null, versus: null, pane: null, queue: null });

export function go(values, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href(values));
  readRoute({ ...state.route, ...values });
}

export function readRoute({ q } = state.route) {
  const before = state.route;
  state.route = { ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), q };
  // The server lets a signed-in user name no other, so an address that does would be refused for good.
  if (state.agent?.userId && state.route.user) {
    const { user, ...allowed } = state.route;
    state.route = allowed;
    history.replaceState(null, "", href({}));
  }
  changes.dispatchEvent(new CustomEvent("route", { detail: before }));
  update();
}

/** Load the page afresh with no route, which leaves nothing of the last user's in it. */
export function startOver() {
  history.replaceState(null, "", location.pathname + location.search);
  location.reload();
}

/** The turn that was asked for, which may not have loaded yet. */
export function pickedTurn() {
  const { turns } = state.open?.session ?? {};
  const wanted = Number(state.route.turn);
  return Number.isInteger(wanted) && wanted > 0 ? Math.min(wanted, turns) : turns;
}

export const currentRun = () => state.runs.find((run) => run.sessionId === state.route.session);
