// The small parts that every view is made of.
import htm from "./vendor/htm/htm.js";
import { Component, h, render } from "./vendor/preact/preact.js";

export { Component, h, render };
export const html = htm.bind(h);

const ICONS = {
  user: "M12 12a4 4 0 1 0 0-8 4 4 0 0 0 0 8M5 20a7 6 0 0 1 14 0",
  model: "M12 3l2.4 6.6L21 12l-6.6 2.4L12 21l-2.4-6.6L3 12l6.6-2.4z",
  assistant: "M4 5h16v11H10l-4 4v-4H4z",
  tool: "M13 3 5 14h6l-1 7 9-11h-6z",
  approval: "M12 3 5 6v6c0 4 3 7 7 9 4-2 7-5 7-9V6zM9 12l2 2 4-4",
  summary: "M5 6h14M5 12h10M5 18h6",
  output: "M9 4H8v6l-3 2 3 2v6h1M15 4h1v6l3 2-3 2v6h-1",
  note: "M12 21a9 9 0 1 0 0-18 9 9 0 0 0 0 18M12 11v5M12 8h0",
  check: "M5 12l5 5 9-10",
  fork: "M12 21v-8L5 5M12 13l7-8M5 10V5h5M19 10V5h-5",
  attach: "M8 8v8a4 4 0 0 0 8 0V6a2.5 2.5 0 0 0-5 0v10",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13 7l4 4",
  again: "M19 8a8 8 0 1 0 1 5M20 3v5h-5",
  event: "M5 17h14l-2-3v-4a5 5 0 0 0-10 0v4zM10 21h4",
  plus: "M12 5v14M5 12h14",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  left: "M15 6l-6 6 6 6",
  right: "M9 6l6 6-6 6",
  close: "M6 6l12 12M18 6 6 18",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  scenario: "M9 3h6M10 3v6L4 20h16L14 9V3M7 15h10",
  delete: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  theme: "M20 14A8 8 0 1 1 10 4a7 7 0 0 0 10 10",
};

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

export const IconButton = ({ icon, label, ...rest }) =>
  html`<button type="button" class="quiet square" aria-label=${label} title=${label} ...${rest}>
    <${Icon} name=${icon} />
  </button>`;

const STATUSES = {
  needs_approval: ["waiting", "warn"],
  unfinished: ["unfinished", "warn"],
  max_rounds: ["round limit", "warn"],
  ok: ["ok", "good"],
  replied: ["replied", ""],
  error: ["error", "bad"],
  invalid: ["invalid", "bad"],
  rejected: ["rejected", "bad"],
  unknown: ["outcome unknown", "warn"],
  pending: ["not run yet", ""],
  running: ["running", "busy"],
  length: ["cut off at the token limit", "warn"],
  refusal: ["refused", "bad"],
  stopped: ["stopped", "warn"],
};

export const Badge = ({ tone = "", children }) => html`<span class="badge ${tone}">${children}</span>`;

/** A session's or a call's status, or how a reply ended. The ordinary ones, "answered" and "stop", show nothing. */
export function Status({ of }) {
  const [label, tone] = STATUSES[of] ?? [];
  return label && html`<${Badge} tone=${tone}>${label}<//>`;
}

export const Code = ({ children }) => html`<pre class="code">${children}</pre>`;

export const Part = ({ title, children }) => html`<section class="part"><h4>${title}</h4>${children}</section>`;

/** A disclosure whose body is drawn only while it is open. */
export class Fold extends Component {
  state = { open: Boolean(this.props.open) };

  render({ summary, children, class: style = "" }, { open }) {
    const onToggle = (event) => this.setState({ open: event.currentTarget.open });
    return html`<details class="fold ${style}" open=${open} onToggle=${onToggle}>
      <summary>${summary}</summary>
      ${open && html`<div class="fold-body">${children}</div>`}
    </details>`;
  }
}

export const Choice = ({ label, options, value, onChoose }) =>
  html`<div class="choice" role="group" aria-label=${label}>
    ${options.map(
      (option) =>
        html`<button type="button" aria-pressed=${option === value} onClick=${() => onChoose(option)}>
          ${option}
        </button>`,
    )}
  </div>`;
