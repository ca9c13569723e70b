// The calls that wait for an approver, across users.
import { toJson, when } from "../format.js";
import { html } from "../ui.js";
import { reporting } from "./actions.js";
import { post, sessionPath } from "./api.js";
import { Cards } from "./approvals.js";
import { loadQueue } from "./loading.js";
import { state, update } from "./state.js";

/** The ids of the sessions whose decisions are on their way. */
const sending = new Set();

async function decide({ id, userId }, decisions) {
  sending.add(id);
  update({ error: "" });
  await reporting(post)(sessionPath(id, "/resume"), { userId, decisions });
  await loadQueue();
  sending.delete(id);
  update();
}

export function Queue() {
  const { queue, agent } = state;
  const item = (session) => html`<section key=${toJson([session.id, session.pending])} aria-label=${session.id}>
    <h3>${session.userId} <span class="faint">· ${session.id} · ${when(session.usedAt)}</span></h3>
    <${Cards}
      session=${session} busy=${sending.has(session.id)}
      mayDecide=${(call) => agent.roles.includes(call.approver)} onSend=${(decisions) => decide(session, decisions)}
    />
  </section>`;
  return html`<main class="compare queue" aria-label="Approvals">
    <header class="bar-top"><h2>Approvals</h2></header>
    <div class="scroller">
      ${queue?.map(item)}
      ${queue?.length === 0 && html`<p class="empty">No call waits for an approver.</p>`}
    </div>
  </main>`;
}
