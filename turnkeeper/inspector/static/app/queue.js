// The calls that wait for an approver, across users. Nothing that arrives from the server changes a card's size.
import { count, plural, when } from "../format.js";
import { Badge, Component, html, Icon } from "../ui.js";
import { reporting } from "./actions.js";
import { headingOf } from "./approvals.js";
import { Args, Decision } from "./decision.js";
import { clearDecided, decide, hasMore, mayDecide, queueItems, sentTogether, showMore } from "./queue-items.js";
import { state } from "./state.js";

const DECIDED = { approve: "Approved", edit: "Edited and approved", reject: "Rejected", withdraw: "Withdrawn" };
const STATUSES = {
  ok: ["Done", "good"],
  error: ["The tool failed", "bad"],
  invalid: ["Not run", ""],
  rejected: ["Not run", ""],
  unknown: ["Outcome unknown", "warn"],
  running: ["Running", "busy"],
  pending: ["Not run yet", "busy"],
};

export class Queue extends Component {
  componentWillUnmount = clearDecided;

  render() {
    const items = queueItems();
    return html`<main class="compare queue" aria-label="Approvals">
      <header class="bar-top">
        <h2>Approvals <span class="faint">· ${count(state.queueLength ?? 0)} waiting</span></h2>
        ${hasMore() && html`<button onClick=${reporting(showMore)}>Load more</button>`}
        <button disabled=${!items.some((item) => item.outcome)} onClick=${clearDecided}>Clear decided</button>
      </header>
      <div class="scroller">
        ${items.map((item) => html`<${Item} key=${item.key} item=${item} />`)}
        ${state.queueLoaded && !items.length && html`<p class="empty">No call waits for an approver.</p>`}
      </div>
    </main>`;
  }
}

/** It grows when its form opens, but never shrinks, which would pull the next card's buttons under the pointer. */
class Item extends Component {
  componentDidMount() {
    const keepHeight = () => (this.box.style.minHeight = `${this.box.getBoundingClientRect().height}px`);
    this.observer = new ResizeObserver(keepHeight);
    this.observer.observe(this.box);
  }

  componentWillUnmount() {
    this.observer.disconnect();
  }

  render({ item }) {
    const { session, call, decision, outcome, sending } = item;
    const said = (text) => html`<p class="plain"><b>The user has since written:</b> ${text}</p>`;
    const onDecide = (decision) => decide(item, decision);
    return html`<section
      class="card ${outcome ? "decided" : ""}" aria-label=${`${call.name} for ${session.userId}`}
      ref=${(box) => (this.box = box)}
    >
      <h3>${session.userId} <span class="faint">· ${session.id} · ${when(session.usedAt)}</span></h3>
      <fieldset disabled=${Boolean(outcome || sending)}>
        <header>
          <${Icon} name="approval" /> <code>${call.name}</code>
          ${call.reason === "unknown_outcome" && html`<${Badge} tone="warn">${headingOf(call)}<//>`}
          ${call.inCopy && html`<${Badge} tone="warn">in a copy<//>`}
        </header>
        ${
          mayDecide(item)
            ? html`<${Decision} session=${session} call=${call} decision=${decision} onDecide=${onDecide} />`
            : html`<${Args} args=${call.args} />`
        }
      </fieldset>
      <div class="news" role="status" tabindex="0">
        ${outcome ? html`<${Outcome} ...${outcome} tooLate=${item.tooLate} />` : html`<${Progress} item=${item} />`}
        ${call.messages.toReversed().map(said)}
      </div>
    </section>`;
  }
}

function Progress({ item }) {
  if (item.sending) return html`<p>Sending your decision…</p>`;
  if (item.fault) return html`<p class="fault">${item.fault} Decide again.</p>`;
  if (!item.decision) return html`<p class="faint plain">${item.call.description}</p>`;
  const left = sentTogether(item).filter((each) => !each.decision).length;
  return html`<p>Not sent yet: this session needs ${plural(left, "more decision")} from you.</p>`;
}

function Outcome({ type, by, byCaller, message, args, status, result, turnStatus, gone, tooLate }) {
  if (!type) return html`<p><b>No longer waiting.</b> It expired, its turn was ended, or its session was deleted.</p>`;
  const [label, tone] = STATUSES[gone && ["running", "pending"].includes(status) ? "unknown" : status];
  const isRefusal = type === "reject" || type === "withdraw";
  return html`
    <p><b>${DECIDED[type]} by ${byCaller ? "you" : by}</b> <${Badge} tone=${tone}>${label}<//></p>
    ${tooLate && html`<p class="fault">Your decision came too late, and was not used.</p>`}
    ${message && html`<p class="plain">Reason: ${message}</p>`}
    ${!isRefusal && result && html`<p class="plain">${status !== "ok" && "The model was told: "}${result}</p>`}
    ${args && !byCaller && html`<p>The arguments became:</p><${Args} args=${args} />`}
    ${turnStatus === "unfinished" && html`<p class="faint">The turn stopped before its reply to the user.</p>`}
  `;
}
