// Keeping the approvers' queue up to date. An item is one call's card. Once shown it keeps its place until it is
// cleared, and new ones are only added at the end, so that a click cannot land on another customer's call.
import { toJson } from "../format.js";
import { get, request, sessionPath } from "./api.js";
import { state, update } from "./state.js";

const PAGE = 50;
const LARGEST_PAGE = 1000;

/**
 * By session and call. Each has `session` and `call`, and may have:
 * `decision`, made on this page; `sending`, the AbortController of the request that carries it; `wasSent`;
 * `fault`, why that request failed; and, once the call no longer waits, `outcome` and `tooLate`.
 */
const items = new Map();
let limit = PAGE;
let lastRefresh = Promise.resolve();

export const queueItems = () => [...items.values()];

export const mayDecide = ({ call }) => state.agent.roles.includes(call.approver);

/** The server takes a session's decisions together. This lists the items that go with this one, and itself. */
export const sentTogether = ({ session }) =>
  queueItems().filter((item) => item.session.id === session.id && !item.outcome && mayDecide(item));

export const hasMore = () => state.queueLength > limit && limit < LARGEST_PAGE;

export function showMore() {
  limit += PAGE;
  return refreshQueue();
}

export function clearDecided() {
  for (const [key, item] of items) if (item.outcome) items.delete(key);
  update();
}

/** Refreshes run one at a time, so that an old list cannot bring a decided card back. */
export const refreshQueue = () => (lastRefresh = lastRefresh.then(refresh, refresh));

async function refresh() {
  const { sessions } = await get("approvals", { limit });
  const listed = new Set();
  for (const session of sessions) {
    for (const call of session.pending) {
      const key = toJson([session.id, call.id, call.args]);
      if (!items.has(key)) items.set(key, { key, session });
      const item = items.get(key);
      // A call that was approved comes back if its run dies before it starts.
      if (item.outcome) Object.assign(item, { outcome: null, decision: null, wasSent: false, fault: "" });
      listed.add(Object.assign(item, { call }));
    }
  }
  update({ queueLoaded: true });
  for (const item of queueItems()) {
    if (!listed.has(item) && mayChange(item.outcome ?? {})) await readOutcome(item);
  }
}

const mayChange = ({ gone, status = "pending", turnStatus }) =>
  !gone && (turnStatus === "running" || status === "pending" || status === "unknown");

async function readOutcome(item) {
  const { decided } = await get(sessionPath(item.session.id, "/decision"), { callId: item.call.id }).catch((error) => {
    if (error.status !== 404) throw error;
    return { decided: { ...item.outcome, gone: true } };
  });
  if (!decided) return; // It still waits, beyond the end of the page.
  // The others were decided on the understanding that this one was too.
  if (!item.outcome && !decided.byCaller) for (const each of sentTogether(item)) each.decision = null;
  // The turn goes on without the request, and a browser opens only six to one server.
  if (decided.byCaller) item.sending?.abort();
  if (!item.outcome) item.tooLate = item.wasSent && !decided.byCaller;
  item.outcome = decided;
  update();
}

/** A null `decision` takes back one that has not been sent. */
export async function decide(item, decision) {
  if (item.outcome) return;
  const { session, call } = item;
  Object.assign(item, { decision: decision && { ...decision, call_id: call.id, args: call.args }, fault: "" });
  const together = sentTogether(item);
  if (together.some((each) => !each.decision)) return update();

  const sending = new AbortController();
  for (const each of together) Object.assign(each, { sending, wasSent: true });
  update();
  const values = { userId: session.userId, decisions: together.map((each) => each.decision) };
  const fault = await request("POST", sessionPath(session.id, "/resume"), values, {}, sending.signal).then(
    () => "",
    (error) => error.message,
  );
  // A request can fail after the call has run, so only the server's record says what happened.
  await refreshQueue().catch(() => {}); // The next poll reports it.
  for (const each of together) Object.assign(each, { sending: null }, !each.outcome && { decision: null, fault });
  update();
}
