// The messages and events that are stored, and that no turn has taken yet.
import { moment } from "../format.js";
import { Badge, html, Icon } from "../ui.js";
import { reporting } from "./actions.js";
import { request, sessionPath } from "./api.js";
import { loadOpen } from "./loading.js";

const withdraw = reporting(async (session, item) => {
  await request("DELETE", sessionPath(session.id, `/inbox/${encodeURIComponent(item.id)}`));
  await loadOpen();
});

/** The message of `run` is left out, since the chat already shows it. */
export function Inbox({ session, run }) {
  const items = session.inbox.filter(({ id }) => id !== run?.request.id);
  const row = (item) => html`<li key=${item.id}>
    <${Icon} name=${item.event ? "event" : "user"} />
    <div>
      <span class="faint">${item.event ? `Event, due ${moment(item.at)}` : "Message, waiting for its turn"}</span>
      ${item.paused && html` <${Badge} tone="warn">will not run<//>`}
      <p class="plain">${item.text}</p>
      ${item.error && html`<p class="fault">${item.error}</p>`}
    </div>
    <button onClick=${({ detail }) => detail < 2 && withdraw(session, item)}>Withdraw</button>
  </li>`;
  return items.length > 0 && html`<ul class="inbox" aria-label="Still to come">${items.map(row)}</ul>`;
}
