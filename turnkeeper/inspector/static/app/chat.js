// The chat pane.
import { plural } from "../format.js";
import { Component, html, Icon, IconButton } from "../ui.js";
import { exportSession, send, showScenario } from "./actions.js";
import { Waiting } from "./approvals.js";
import { Exchange, turnsOf } from "./conversation.js";
import { currentRun, go, href, state, update } from "./state.js";

const NEAR_END_PX = 60;

export function Chat() {
  const session = state.open?.session;
  const run = currentRun();
  return html`<main class="chat" aria-label="Chat">
    <header class="bar-top">
      <h1>${session?.title || (state.route.session ? "" : "New session")}</h1>
      ${session && html`<${SessionActions} session=${session} />`}
    </header>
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
  <${IconButton} icon="scenario" label="Save as scenario" onClick=${() => showScenario(session.id)} />
  <${IconButton} icon="download" label="Export" onClick=${() => exportSession(session.id)} />
  <${IconButton} icon="delete" label="Delete" onClick=${() => update({ dialog: { kind: "delete", session } })} />
`;

const Welcome = ({ agent }) => html`<div class="welcome">
  <img src="static/icon.svg" alt="" width="44" height="44" />
  <h2>Talk to your agent</h2>
  ${
    agent &&
    html`<p>It runs on <b>${agent.model}</b> with ${plural(agent.tools.length, "tool")}.</p>
    <ul>${agent.tools.map((tool) => html`<li title=${tool.description}><code>${tool.name}</code></li>`)}</ul>`
  }
</div>`;

/** Follows the end while the reader is there, and brings a newly picked turn into view. */
class Turns extends Component {
  atEnd = true;

  onScroll = ({ target }) => {
    this.atEnd = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_END_PX;
  };

  componentDidMount() {
    this.componentDidUpdate({});
  }

  componentDidUpdate(before) {
    const { session, number, run } = this.props;
    const moved = number !== before.number || session?.id !== before.session?.id;
    if (moved) this.atEnd = number === session?.turns;
    if (this.atEnd || (run && !before.run)) this.box.scrollTop = this.box.scrollHeight;
    else if (moved) this.box.querySelector(".picked")?.scrollIntoView({ block: "nearest" });
  }

  render({ session, number, run }) {
    const last = session?.messages.at(-1)?.turn ?? 0;
    const latest = last >= (session?.turns ?? 0);
    const turns = turnsOf(session?.messages ?? [], latest && run);
    const first = turns[0]?.number;
    const more = (turn, label) => html`<a class="more" href=${href({ turn })}>${label}</a>`;
    return html`<div class="turns" ref=${(box) => (this.box = box)} onScroll=${this.onScroll}>
      ${first > 1 && more(first - 1, plural(first - 1, "earlier turn"))}
      ${turns.map(
        (turn) => html`<${Turn} key=${turn.number} turn=${turn} picked=${turn.number === number}>
          ${turn.number === session?.turns && html`<${Waiting} session=${session} busy=${Boolean(run)} />`}
        <//>`,
      )}
      ${!latest && more(last + 1, plural(session.turns - last, "later turn"))}
    </div>`;
  }
}

function Turn({ turn, picked, children }) {
  const onClick = ({ target }) => {
    if (!picked && getSelection().isCollapsed && !target.closest("a, button, .card")) go({ turn: turn.number });
  };
  return html`<article class="turn ${picked ? "picked" : ""}" aria-label="Turn ${turn.number}" onClick=${onClick}>
    <${Exchange} turn=${turn} />
    ${children}
    ${
      !turn.running &&
      html`<footer>
      <a href=${href({ turn: turn.number, pane: "timeline" })}><${Icon} name="summary" /> Turn ${turn.number}</a>
      <button class="quiet" onClick=${() => update({ dialog: { kind: "fork", turn } })}>
        <${Icon} name="fork" /> Fork
      </button>
    </footer>`
    }
  </article>`;
}

function Composer({ run }) {
  const { session, model = "" } = state.route;
  const draft = state.drafts.get(session) ?? "";
  const ready = !run && draft.trim() && (!session || state.open);
  const onSubmit = (event) => {
    event.preventDefault();
    if (ready) send(draft);
  };
  const onInput = ({ target }) => update({ drafts: state.drafts.set(session, target.value) });
  // Enter also ends a composition in a Chinese or Japanese input method, which Safari reports only as code 229.
  const onKeyDown = (event) =>
    event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229 ? onSubmit(event) : null;
  const hint = state.open?.session.pending.length ? "Decide above, or decline with a new message" : "Send a message";
  return html`<form class="composer" onSubmit=${onSubmit}>
    <textarea
      id="message" aria-label="Message" placeholder=${hint} value=${draft} onInput=${onInput} onKeyDown=${onKeyDown}
    />
    <input
      aria-label="Model" title="The model for the next turn" placeholder=${state.agent?.model} spellcheck=${false}
      readonly=${Boolean(state.agent?.userId)} value=${model}
      onInput=${({ target }) => go({ model: target.value.trim() }, { replace: true })}
    />
    ${
      run
        ? html`<${IconButton} key="stop" class="square" icon="stop" label="Stop" onClick=${run.stop} />`
        : html`<${IconButton}
            key="send" class="primary square" type="submit" icon="send" label="Send" disabled=${!ready}
          />`
    }
  </form>`;
}
