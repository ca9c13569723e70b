// A session's files: their list, each version, and what changed in it.
import { bytes, count, plural } from "../format.js";
import { LineChanges } from "../timeline/changes.js";
import { Choice, Code, Component, html, Icon, IconButton } from "../ui.js";
import { download, reporting } from "./actions.js";
import { filePath, get, request, sessionPath } from "./api.js";
import { fetchDataUrl } from "./attachments.js";
import { Markdown } from "./markdown.js";
import { go, href, state, update } from "./state.js";

const MAX_SHOWN_CHARS = 200_000;
// The text of a PDF, Word, Excel or HTML file is Markdown too.
const AS_MARKDOWN = /\.(md|markdown|pdf|docx|xlsx|html?)$/i;
const AS_IMAGE = /\.(png|jpe?g|webp|gif)$/i;
const ORIGINS = {
  sent: "Sent by the user",
  message: "Taken from the user's message",
  reply: "Written by the model",
  edit: "Edited by the model",
  tool: "Made by a tool",
  state: "Saved by a tool",
};

/** With no `version`, the newest is shown, also as later ones are made. */
function openFile(session, name, version) {
  update({ file: { session, name, version } });
  if (state.route.pane !== "files") go({ pane: "files" });
}

const save = reporting(async (session, name, version) => {
  download(name, await (await request("GET", filePath(session, name), { version })).blob());
});

const SaveButton = ({ session, name, version }) =>
  html`<${IconButton} icon="download" label="Download ${name}" onClick=${() => save(session, name, version)} />`;

/** Under a message. One with no `version` is still being sent. */
export function FileChips({ session, files, class: style = "" }) {
  const chip = ({ name, version }) => html`<li>
    <button class="file" disabled=${!version} onClick=${() => openFile(session, name, version)}>
      <${Icon} name="file" /> <span class="name">${name}</span>
      ${version > 1 && html`<span class="faint"> version ${version}</span>`}
    </button>
    ${version && html`<${SaveButton} session=${session} name=${name} version=${version} />`}
  </li>`;
  return files.length > 0 && html`<ul class="chips ${style}">${files.map(chip)}</ul>`;
}

/** Draws `children(value)` once `load` has given it. It loads again when `of` changes, and keeps the old meanwhile. */
class Loaded extends Component {
  componentDidMount() {
    this.componentDidUpdate({});
  }

  async componentDidUpdate(before) {
    const { of, load } = this.props;
    if (of === before.of) return;
    const loaded = await load().then(
      (value) => ({ value, fault: "" }),
      (error) => ({ fault: error.message }),
    );
    if (of === this.props.of) this.setState(loaded);
  }

  render({ children }, { value, fault }) {
    return fault ? html`<p class="empty">${fault}</p>` : value && children(value);
  }
}

export function Files({ session }) {
  const file = state.file?.session === session?.id && state.file;
  if (!session) return html`<${NoFiles} />`;
  if (file) return html`<${Viewer} key=${file.name} ...${file} changedAt=${session.usedAt} />`;
  const row = ({ name, version, size }) => html`<li>
    <button class="quiet" onClick=${() => openFile(session.id, name)}>
      <${Icon} name="file" /> <span class="name">${name}</span>
      <span class="faint">version ${version} · ${bytes(size)}</span>
    </button>
    <${SaveButton} session=${session.id} name=${name} version=${version} />
  </li>`;
  return html`<${Loaded} key=${session.id} of=${session.usedAt} load=${() => get(sessionPath(session.id, "/files"))}>
    ${({ files }) => (files.length ? html`<ul class="file-list">${files.map(row)}</ul>` : html`<${NoFiles} />`)}
  <//>`;
}

const NoFiles = () =>
  html`<p class="empty">Files that you attach, and the tables, drafts and files that the agent makes, appear here.</p>`;

class Viewer extends Component {
  state = { view: "Content" };

  render({ session, name, version, changedAt }) {
    const load = () => readVersion(session, name, version);
    return html`<section class="viewer" aria-label=${name}>
      <header>
        <${IconButton} icon="left" label="All files" onClick=${() => update({ file: null })} />
        <h3>${name}</h3>
      </header>
      <${Loaded} of=${`${version} ${changedAt}`} load=${load}>${(loaded) => this.version(loaded)}<//>
    </section>`;
  }

  version({ versions, shown, before, text, textBefore, image }) {
    const { session, name } = this.props;
    const view = before ? this.state.view : "Content";
    const onPick = ({ target }) => openFile(session, name, Number(target.value));
    const option = ({ version, turn }) => html`<option value=${version}>Version ${version} · turn ${turn}</option>`;
    return html`<div class="buttons">
        <select aria-label="Version" value=${shown.version} onChange=${onPick}>${versions.toReversed().map(option)}</select>
        ${
          before &&
          html`<${Choice}
            label="View" options=${["Content", "Changes"]} value=${view} onChoose=${(view) => this.setState({ view })}
          />`
        }
        <${SaveButton} session=${session} name=${name} version=${shown.version} />
      </div>
      <p class="faint">
        ${ORIGINS[shown.origin]} in <a href=${href({ turn: shown.turn })}>turn ${shown.turn}</a> · ${bytes(shown.size)}
      </p>
      ${
        view === "Changes"
          ? html`<${Changes} version=${before.version} before=${textBefore} after=${text} />`
          : html`<${Content} name=${name} text=${text} image=${image} />`
      }`;
  }
}

/** The version before it need not have the number before: a turn that was replaced takes its versions along. */
async function readVersion(session, name, wanted) {
  const path = filePath(session, name);
  const { versions } = await get(`${path}/versions`);
  const shown = versions.find(({ version }) => version === wanted) ?? versions.at(-1);
  if (!shown) throw new Error("The session no longer has this file.");
  const before = versions[versions.indexOf(shown) - 1];
  const textOf = async ({ version }) => (await request("GET", path, { version, text: true })).text();
  const [text, textBefore, image] = await Promise.all([
    textOf(shown),
    before && textOf(before),
    AS_IMAGE.test(name) && fetchDataUrl(path, { version: shown.version }),
  ]);
  return { versions, shown, before, text, textBefore, image };
}

function Content({ name, text, image }) {
  if (image) return html`<img src=${image} alt=${name} />`;
  if (!text) return html`<p class="empty">This file has no text to show. Download it to open it.</p>`;
  const start = text.slice(0, MAX_SHOWN_CHARS);
  return html`
    ${AS_MARKDOWN.test(name) ? html`<${Markdown} text=${start} />` : html`<${Code}>${start}<//>`}
    ${
      start !== text &&
      html`<p class="faint">These are the first ${count(start.length)} of ${plural(text.length, "character")}.</p>`
    }
  `;
}

function Changes({ version, before, after }) {
  if (before === after) {
    return html`<p class="empty">${after ? `Its text is that of version ${version}.` : "It has no text to compare."}</p>`;
  }
  return html`<h4>Since version ${version}</h4><${LineChanges} before=${before} after=${after} />`;
}
