// The chat pane.
import { plural, titleOf } from "../format.js";
import { Component, html, Icon, IconButton } from "../ui.js";
import { exportSession, showScenario } from "./actions.js";
import { Waiting } from "./approvals.js";
import { Composer, onFiles } from "./composer.js";
import { Exchange } from "./conversation.js";
import { askToFork, ForkedFrom } from "./forks.js";
import { Inbox } from "./inbox.js";
import { askToRegenerate, EditForm, isEdited, startEdit } from "./replacing.js";
import { currentRun, go, href, state, update } from "./state.js";
import { asOneMessage, turnsOf } from "./turns.js";
import { unsent } from "./unsent.js";

const NEAR_END_PX = 60;

export function Chat() {
  const session = state.open?.session;
  const run = currentRun();
  const onDragOver = (event) => (event.dataTransfer.types.includes("Files") ? event.preventDefault() : null);
  return html`<main class="chat" aria-label="Chat" onDragOver=${onDragOver} onDrop=${onFiles}>
    <header class="bar-top">
      <h1>${session ? titleOf(session) : !state.route.session && "New session"}</h1>
      ${session && html`<${SessionActions} session=${session} />`}
    </header>
    ${session?.forkedFrom && html`<${ForkedFrom} session=${session} />`}
    ${
      state.route.session || run
        ? html`<${Turns} session=${session} number=${state.open?.number} run=${run} />`
        : html`<${Welcome} agent=${state.agent} />`
    }
    <${Composer} run=${run} />
  </main>`;
}

const SessionActions = ({ session }) => html`
  <code class="faint id" title=${session.id}>${session.id}</code>
  <${IconButton} icon="edit" label="Rename" onClick=${() => update({ dialog: { kind: "rename", session } })} />
  ${
    state.agent.mayInspect &&
    html`<${IconButton} icon="scenario" label="Save as scenario" onClick=${() => showScenario(session.id)} />
    <${IconButton} icon="download" label="Export" onClick=${() => exportSession(session.id)} />`
  }
  <${IconButton} icon="delete" label="Delete" onClick=${() => update({ dialog: { kind: "delete", session } })} />
`;

const Welcome = ({ agent }) => html`<div class="welcome">
  <img src="static/icon.svg" alt="" width="44" height="44" />
  <h2>Talk to your agent</h2>
  ${
    agent?.mayInspect &&
    html`<p>It runs on <b>${agent.model}</b> with ${plural(agent.tools.length, "tool")}.</p>
    <ul>${agent.tools.map((tool) => html`<li title=${tool.description}><code>${tool.name}</code></li>`)}</ul>`
  }
</div>`;

/** Follows the end while the reader is there, and brings a newly picked turn into view. */
class Turns extends Component {
  atEnd = true;
  scrolledTo = 0;

  /** Only scrolling up leaves the end. A picture that loads moves the end away too, but that is not the reader. */
  onScroll = ({ target: { scrollHeight, scrollTop, clientHeight } }) => {
    this.atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PX || (this.atEnd && scrollTop >= this.scrolledTo);
    this.scrolledTo = scrollTop;
  };

  followEnd = () => {
    if (!this.atEnd) return;
    this.box.scrollTop = this.box.scrollHeight;
    this.scrolledTo = this.box.scrollTop;
  };

  componentDidMount() {
    this.componentDidUpdate({});
  }

  componentDidUpdate(before) {
    const { session, number, run } = this.props;
    const moved = number !== before.number || session?.id !== before.session?.id;
    if (moved) this.atEnd = number === session?.turns;
    if (run && !before.run) this.atEnd = true;
    this.followEnd();
    if (moved && !this.atEnd) this.box.querySelector(".picked")?.scrollIntoView({ block: "nearest" });
  }

  render({ session, number, run }) {
    const last = session?.messages.at(-1)?.turn ?? 0;
    const latest = last >= (session?.turns ?? 0);
    const turns = turnsOf(session, latest && run);
    const busy = Boolean(run) || session?.running;
    const first = turns[0]?.number;
    const more = (turn, label) => html`<a class="more" href=${href({ turn })}>${label}</a>`;
    return html`<div
      class="turns" ref=${(box) => (this.box = box)} onScroll=${this.onScroll} onLoadCapture=${this.followEnd}
    >
      ${state.missing && html`<p class="empty" role="alert">${state.missing}</p>`}
      ${first > 1 && more(first - 1, plural(first - 1, "earlier turn"))}
      ${turns.map(
        (turn) => html`<${Turn} key=${turn.number} turn=${turn} picked=${turn.number === number} busy=${busy}>
          ${turn.number === session?.turns && html`<${Waiting} session=${session} run=${run} />`}
        <//>`,
      )}
      ${!latest && more(last + 1, plural(session.turns - last, "later turn"))}
      ${session && latest && html`<${Inbox} session=${session} run=${run} />`}
    </div>`;
  }
}

function Turn({ turn, picked, busy, children }) {
  const onClick = ({ target }) => {
    if (!picked && getSelection().isCollapsed && !target.closest("a, button, .card, form")) go({ turn: turn.number });
  };
  return html`<article class="turn ${picked ? "picked" : ""}" aria-label="Turn ${turn.number}" onClick=${onClick}>
    <${Exchange} turn=${turn}>
      ${isEdited(turn) && !turn.running && html`<${EditForm} turn=${asOneMessage(turn)} busy=${busy} />`}
    <//>
    ${children}
    ${!turn.running && html`<${TurnActions} turn=${turn} busy=${busy} />`}
  </article>`;
}

/** Sent again from here, an event would pass for the user's own words, so its turn has only the link. */
function TurnActions({ turn, busy }) {
  const isEditing = unsent(turn.session).edit?.number <= state.open?.session.turns;
  const action = (icon, label, act, disabled = false) =>
    html`<button class="quiet" disabled=${disabled} onClick=${() => act(asOneMessage(turn))}><${Icon} name=${icon} /> ${label}</button>`;
  return html`<footer>
    <a href=${href({ turn: turn.number, pane: "timeline" })}><${Icon} name="summary" /> Turn ${turn.number}</a>
    ${
      !turn.event && [
        action("again", "Regenerate", askToRegenerate, busy || isEditing),
        action("edit", "Edit message", startEdit, busy || isEditing),
        action("fork", "Fork", askToFork),
      ]
    }
  </footer>`;
}
