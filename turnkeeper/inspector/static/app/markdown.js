// Markdown as elements. Only the lexer is used, so no string from a model is ever parsed as HTML.
import { Component, h, html } from "../ui.js";
import { lex } from "./lexer.js";

// Some texts take the lexer quadratic time, so a longer one is shown as it is.
const MAX_CHARS = 30_000;
const LINKABLE = /^(https?:\/\/|mailto:)/i;

const decoded = (text) =>
  text.replace(
    /&#?\w{1,32};/g,
    (entity) => new DOMParser().parseFromString(`<body>${entity}`, "text/html").body.textContent,
  );

const wrap = (tag) => (token) => h(tag, null, elements(token.tokens));

const link = (href, label) =>
  LINKABLE.test(href)
    ? html`<a href=${href} title=${href} target="_blank" rel="noopener noreferrer">${label}</a>`
    : label;

// Markdown has no other way to break a line inside a cell.
const asBreak = (token) => (token.type === "html" && token.raw === "<br>" ? { type: "br" } : token);

const row = (tag, cells) =>
  h(
    "tr",
    null,
    cells.map((cell) => h(tag, { class: cell.align }, elements(cell.tokens.map(asBreak)))),
  );

const TOKENS = {
  space: () => null,
  def: () => null,
  paragraph: wrap("p"),
  blockquote: wrap("blockquote"),
  list_item: wrap("li"),
  strong: wrap("strong"),
  em: wrap("em"),
  del: wrap("s"),
  br: () => h("br"),
  hr: () => h("hr"),
  heading: (token) => wrap(`h${Math.min(token.depth + 2, 6)}`)(token),
  text: (token) => (token.tokens ? elements(token.tokens) : decoded(token.raw)),
  escape: (token) => token.text,
  checkbox: (token) => (token.checked ? "☑ " : "☐ "),
  codespan: (token) => h("code", null, token.text),
  code: (token) => h("pre", { class: "code" }, token.text),
  html: (token) => (token.block ? h("p", { class: "plain" }, token.raw.trimEnd()) : token.raw),
  link: (token) => link(token.href, elements(token.tokens)),
  image: (token) => link(token.href, `[image: ${token.text || token.href}]`),
  list: (token) => h(token.ordered ? "ol" : "ul", { start: token.start || null }, elements(token.items)),
  table: (token) => html`<table>
    <thead>${row("th", token.header)}</thead>
    <tbody>${token.rows.map((cells) => row("td", cells))}</tbody>
  </table>`,
};

const elements = (tokens) => tokens.map((token) => (TOKENS[token.type] ? TOKENS[token.type](token) : token.raw));

function parsed(text) {
  try {
    return text.length > MAX_CHARS ? null : elements(lex(text));
  } catch {
    return null; // Nested deeper than the stack allows.
  }
}

export class Markdown extends Component {
  shouldComponentUpdate({ text }) {
    return text !== this.props.text;
  }

  render({ text }) {
    return html`<div class="markdown">${parsed(text) ?? html`<p class="plain">${text}</p>`}</div>`;
  }
}
