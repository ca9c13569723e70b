// All that the page shows. The route is kept in the URL's hash; the rest is loaded from it.

export const state = {
  /** Any of: session, turn, versus (the session to compare with), model, user, q, waiting, pane. */
  route: {},
  agent: null,
  sessions: null,
  moreSessions: false,
  /** The open session: `{session, turns, number}`, where `turns` holds the trace of turn `number`. */
  open: null,
  /** The same for `route.versus`. */
  versus: null,
  points: [],
  /** The turns that this page is streaming. */
  runs: [],
  /** Unsent messages, by session id. */
  drafts: new Map(),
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
export const atSession = (session) => ({ session, turn: null, versus: null, pane: null, model: null });

export function go(values, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href(values));
  readRoute();
}

export function readRoute() {
  const before = state.route;
  state.route = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  changes.dispatchEvent(new CustomEvent("route", { detail: before }));
  update();
}

export const currentRun = () => state.runs.find((run) => run.sessionId === state.route.session);
