// Attaching images to a message, and showing those of a session.
import { imageText } from "../format.js";
import { Component, html, IconButton } from "../ui.js";
import { request, sessionPath } from "./api.js";
import { report } from "./loading.js";
import { state, update } from "./state.js";

/** The images of the unsent message, as `{name, url}`. */
export const attached = (session) => state.attachments.get(session) ?? [];

export const setAttached = (session, images) => update({ attachments: state.attachments.set(session, images) });

const dataUrl = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    Object.assign(reader, { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsDataURL(blob);
  });

/** The server judges whether each file is an image. */
export async function attach(files) {
  const { session } = state.route;
  try {
    const added = await Promise.all([...files].map(async (file) => ({ name: file.name, url: await dataUrl(file) })));
    setAttached(session, [...attached(session), ...added]);
  } catch (error) {
    report(error);
  }
}

export function AttachButton() {
  const onChange = ({ target }) => {
    attach(target.files);
    target.value = "";
  };
  const choose = ({ currentTarget }) => currentTarget.previousElementSibling.click();
  return html`
    <input type="file" accept="image/png,image/jpeg,image/webp,image/gif" multiple hidden onChange=${onChange} />
    <${IconButton} icon="image" label="Attach images" onClick=${choose} />
  `;
}

export function Attached() {
  const images = attached(state.route.session);
  const remove = (image) => setAttached(state.route.session, images.filter((other) => other !== image));
  const item = (image) => html`<li>
    <img src=${image.url} alt=${image.name} />
    <${IconButton} icon="close" label="Remove ${image.name}" onClick=${() => remove(image)} />
  </li>`;
  return images.length > 0 && html`<ul class="images attached">${images.map(item)}</ul>`;
}

/** Each is stored, with an `id`, or still being sent, with a `url`. */
export function Images({ session, images = [], class: style = "" }) {
  const item = (image) =>
    image.url
      ? html`<li><img src=${image.url} alt=${image.name} /></li>`
      : html`<li><${Stored} key=${image.id} session=${session} image=${image} /></li>`;
  return images.length > 0 && html`<ul class="images ${style}">${images.map(item)}</ul>`;
}

/** Fetched by script, because an `img` cannot send the key. A click shows it at the pane's width. */
class Stored extends Component {
  async componentDidMount() {
    const { session, image } = this.props;
    const response = await request("GET", sessionPath(session, `/images/${image.id}`)).catch(() => null);
    if (response) this.setState({ url: await dataUrl(await response.blob()) });
  }

  render({ image }, { url, large = false }) {
    return html`<button type="button" class="quiet" aria-expanded=${large} onClick=${() => this.setState({ large: !large })}>
      <img src=${url} alt=${imageText(image)} />
    </button>`;
  }
}
