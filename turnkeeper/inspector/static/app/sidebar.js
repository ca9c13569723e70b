// The list of sessions.
import { count, plural, titleOf, when } from "../format.js";
import { Choice, html, Icon, IconButton, Status } from "../ui.js";
import { forgetKey, hasKey } from "./api.js";
import { showMoreSessions } from "./loading.js";
import { atSession, go, href, startOver, state, update } from "./state.js";
import { toggleTheme } from "./theme.js";

const TYPING_MS = 200;
let typing;

function search({ target }) {
  clearTimeout(typing);
  typing = setTimeout(() => go({ q: target.value.trim() }, { replace: true }), TYPING_MS);
}

export function newSession() {
  go(atSession(null));
  requestAnimationFrame(() => document.getElementById("message")?.focus());
}

function signOut() {
  forgetKey();
  startOver();
}

export function Sidebar() {
  const { route, sessions, agent, queueLength } = state;
  const none = route.q || route.waiting ? "None found." : "No sessions yet.";
  return html`<nav class="sidebar" aria-label="Sessions">
    <header class="bar-top">
      <img src="static/icon.svg" alt="" width="22" height="22" />
      <b>Turnkeeper</b>
      <${IconButton} icon="theme" label="Light or dark" onClick=${toggleTheme} />
    </header>
    <div class="finder">
      <button onClick=${newSession}><${Icon} name="plus" /> New session</button>
      ${
        queueLength !== null &&
        (queueLength > 0 || agent.roles.length > 0) &&
        html`<button onClick=${() => go({ ...atSession(null), queue: true })}>
          <${Icon} name="approval" /> Approvals (${count(queueLength)})
        </button>`
      }
      <input
        id="search" type="search" aria-label="Search sessions" placeholder="Search" autocomplete="off"
        defaultValue=${route.q} onInput=${search}
      />
      <${Choice}
        label="Show" options=${["All", "Waiting"]} value=${route.waiting ? "Waiting" : "All"}
        onChoose=${(option) => go({ waiting: option === "Waiting" }, { replace: true })}
      />
    </div>
    <ul>
      ${sessions?.map((session) => html`<${Row} key=${session.id} session=${session} />`)}
      ${sessions?.length === 0 && html`<li class="empty">${none}</li>`}
      ${state.moreSessions && html`<li><button class="quiet" onClick=${showMoreSessions}>Show more</button></li>`}
    </ul>
    <${Who} agent=${agent} user=${route.user} />
  </nav>`;
}

const Who = ({ agent, user }) => html`<div class="who">
  <${Icon} name="user" />
  <input
    key=${user} aria-label="User" title="Whose sessions are shown" list="users"
    readonly=${!agent || Boolean(agent.userId)} placeholder=${agent && (agent.userId ?? "default")} defaultValue=${user}
    onChange=${({ target }) => go({ ...atSession(null), user: target.value, pane: "sessions" })}
  />
  <datalist id="users">${agent?.users.map((user) => html`<option value=${user} />`)}</datalist>
  ${
    hasKey()
      ? html`<${IconButton} icon="leave" label="Sign out" onClick=${signOut} />`
      : !agent?.userId && html`<button onClick=${() => update({ dialog: { kind: "key" } })}>Sign in</button>`
  }
</div>`;

function Row({ session }) {
  const running = session.running || state.runs.some((run) => run.sessionId === session.id);
  return html`<li>
    <a href=${href({ ...atSession(session.id), turn: session.matchTurn })} aria-current=${session.id === state.route.session}>
      <span class="title">${titleOf(session)}</span>
      ${session.match && html`<span class="match">${session.match}</span>`}
      <span class="facts">
        ${plural(session.turns, "turn")} · ${when(session.usedAt)}
        <${Status} of=${running ? "running" : session.status} />
      </span>
    </a>
  </li>`;
}
