// All that the page shows. The route is kept in the URL's hash; the rest is loaded from it.

export const state = {
  /** Any of: session, turn, versus (the session to compare with), model, user, q, waiting, queue, pane. */
  route: {},
  agent: null,
  sessions: null,
  moreSessions: false,
  /** Every user's sessions that wait for an approver. */
  queue: null,
  /** The open session: `{session, turns, number}`, where `turns` holds the trace of turn `number`. */
  open: null,
  /** The same for `route.versus`. */
  versus: null,
  points: [],
  /** The turns that this page is streaming. */
  runs: [],
  /** Unsent messages, by session id. */
  drafts: new Map(),
  /** Their images, by session id. */
  attachments: new Map(),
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

export const href = (values) => `#${query({ ...state.route, ...values })}`;

/** The route's changes for opening a session, or a new one. */
export const atSession = (session) => ({ session, turn: null, versus: null, pane: null, model: null, queue: null });

export function go(values, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href(values));
  readRoute();
}

export function readRoute() {
  const before = state.route;
  state.route = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  // The server lets a signed-in user choose neither, so an address that names them would be refused for good.
  if (state.agent?.userId && (state.route.user || state.route.model)) {
    const { user, model, ...allowed } = state.route;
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
