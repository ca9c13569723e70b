// The images of a message.
import { imageText } from "../format.js";
import { Component, html } from "../ui.js";
import { imagePath } from "./api.js";
import { fetchDataUrl } from "./attachments.js";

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
    this.setState({ url: await fetchDataUrl(imagePath(session, image.id)).catch(() => null) });
  }

  render({ image }, { url, large = false }) {
    return html`<button type="button" class="quiet" aria-expanded=${large} onClick=${() => this.setState({ large: !large })}>
      <img src=${url} alt=${imageText(image)} />
    </button>`;
  }
}
