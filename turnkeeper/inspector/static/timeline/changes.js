// What differs between two texts, and between two requests.
import { diffArrays } from "../vendor/diff/diff/array.js";
import { plural } from "../format.js";
import { Component, Fold, html } from "../ui.js";

// The work grows with the number of edits. Past this many, the two sides are shown whole.
const MAX_EDITS = 400;
const CONTEXT_LINES = 3;
const WORD = /[\w\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}]+|\s+|./gsu;

/** Runs of `{value, added, removed}`. */
export const runs = (before, after) =>
  diffArrays(before, after, { maxEditLength: MAX_EDITS }) ?? [
    { value: before, removed: true },
    { value: after, added: true },
  ];

const wordRuns = (before, after) => runs(before.match(WORD) ?? [], after.match(WORD) ?? []);

function marked({ value, added, removed }) {
  const text = value.join("");
  if (added) return html`<ins>${text}</ins>`;
  return removed ? html`<del>${text}</del>` : text;
}

export const TextChanges = ({ before, after }) => html`<pre class="code">${wordRuns(before, after).map(marked)}</pre>`;

/** Two versions of a file: each changed stretch before and after, with a few lines around it. */
export class LineChanges extends Component {
  // The page is drawn again for each streamed word.
  shouldComponentUpdate({ before, after }) {
    return before !== this.props.before || after !== this.props.after;
  }

  render({ before, after }) {
    const all = runs(before.split(/\r?\n/), after.split(/\r?\n/));
    const stretch = (run, place) => {
      if (!run.added && !run.removed) return sameLines(run.value, place > 0, place < all.length - 1);
      const [old, now] = run.removed ? [run, all[place + 1]] : [all[place - 1], run];
      const words = old?.removed && now?.added && wordRuns(old.value.join("\n"), now.value.join("\n"));
      const shown = words ? words.filter((word) => !word[run.added ? "removed" : "added"]) : null;
      return html`<pre class=${run.added ? "added" : "removed"}>${shown?.map(marked) ?? run.value.join("\n")}</pre>`;
    };
    return html`<div class="line-changes">${all.map(stretch)}</div>`;
  }
}

function sameLines(lines, followsChange, precedesChange) {
  const start = followsChange ? CONTEXT_LINES : 0;
  const end = lines.length - (precedesChange ? CONTEXT_LINES : 0);
  const block = (some) => some.length > 0 && html`<pre>${some.join("\n")}</pre>`;
  if (end - start < CONTEXT_LINES) return block(lines);
  return html`${block(lines.slice(0, start))}
    <${Fold} class="minor" summary=${plural(end - start, "unchanged line")}>${block(lines.slice(start, end))}<//>
    ${block(lines.slice(end))}`;
}

/** Each of `pairs` is `{before, after}`, and may have a `name`. */
export const BeforeAfter = ({ labels, pairs }) =>
  html`<div class="before-after">
    <h5>${labels[0]}</h5>
    <h5>${labels[1]}</h5>
    ${pairs.map((pair) => html`<${Pair} ...${pair} />`)}
  </div>`;

function Pair({ name, before, after }) {
  const words = wordRuns(before, after);
  const side = (text, hidden) => (text ? words.filter((run) => !run[hidden]).map(marked) : html`<i>nothing</i>`);
  return html`
    <pre class="code">${name && html`<span class="name">${name}</span>`}${side(before, "added")}</pre>
    <pre class="code">${side(after, "removed")}</pre>
  `;
}

/** Each item is `{change, messages}`, with `before` when one message was rewritten. */
export function messageChanges(previous, current) {
  const keys = (messages) => messages.map((message) => JSON.stringify(message));
  const items = [];
  for (const run of runs(keys(previous), keys(current))) {
    const messages = run.value.map((key) => JSON.parse(key));
    const gone = items.at(-1)?.change === "removed" ? items.at(-1).messages : [];
    if (run.added && gone.length && gone[0].role === messages[0]?.role) {
      items.splice(-1, 0, { change: "changed", before: gone.shift(), messages: [messages.shift()] });
    }
    items.push({ change: run.added ? "added" : run.removed ? "removed" : "same", messages });
  }
  return items.filter((item) => item.messages.length);
}
