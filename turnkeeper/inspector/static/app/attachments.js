// The files and images of a message that is yet to be sent. Each is `{name, isImage, url}`, with a `data:` URL.
import { html, Icon, IconButton } from "../ui.js";
import { filePath, imagePath, request } from "./api.js";
import { report } from "./loading.js";
import { state } from "./state.js";
import { setUnsent, unsent } from "./unsent.js";

const MAX_MEGABYTES = 20;
const IMAGE = /(\.|^image\/)(png|jpe?g|webp|gif)$/i;

export const attached = (session) => unsent(session).attachments ?? [];

/** As `POST /v1/turns` takes them. */
export const asRequest = (attachments) => ({
  images: attachments.filter(({ isImage }) => isImage).map(({ url }) => url),
  files: attachments.filter(({ isImage }) => !isImage).map(({ name, url }) => ({ name, data: url })),
});

export const dataUrl = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    Object.assign(reader, { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsDataURL(blob);
  });

export const fetchDataUrl = async (path, values) => dataUrl(await (await request("GET", path, values)).blob());

/** What a stored turn's message came with, to send it again. */
export function attachmentsOf({ session, images, files }) {
  return Promise.all([
    ...images.map(async ({ id }, place) => ({
      name: `image ${place + 1}`,
      isImage: true,
      url: await fetchDataUrl(imagePath(session, id)),
    })),
    ...files.map(async ({ name, version }) => ({ name, url: await fetchDataUrl(filePath(session, name), { version }) })),
  ]);
}

/** The server judges whether each can be read. A file that is attached again takes the place of the earlier one. */
export async function attach(files) {
  const { session } = state.route;
  for (const file of [...files]) {
    try {
      const added = await read(file);
      const others = attached(session).filter(({ name, url }) => name !== added.name || (added.isImage && url));
      setUnsent(session, { attachments: [...others, added] });
    } catch (error) {
      report(error);
    }
  }
}

async function read(file) {
  const { name, size, type } = file;
  if (size > MAX_MEGABYTES * 1e6) throw new Error(`${name} is over ${MAX_MEGABYTES} MB. Split it, or leave out a part.`);
  const url = await dataUrl(file).catch(() => {
    throw new Error(`${name} cannot be read. If it is a folder, attach the files in it.`);
  });
  return { name, isImage: IMAGE.test(name) || IMAGE.test(type), url };
}

export function AttachButton() {
  const onChange = ({ target }) => {
    attach(target.files);
    target.value = "";
  };
  const choose = ({ currentTarget }) => currentTarget.previousElementSibling.click();
  return html`
    <input type="file" multiple hidden onChange=${onChange} />
    <${IconButton} icon="attach" label="Attach files or images" onClick=${choose} />
  `;
}

/** One with no `url` was too large to keep through a reload. */
export function Attached() {
  const { session } = state.route;
  const all = attached(session);
  const remove = (gone) => setUnsent(session, { attachments: all.filter((other) => other !== gone) });
  const item = (each) => html`<li>
    ${
      each.isImage && each.url
        ? html`<img src=${each.url} alt=${each.name} />`
        : html`<span class="file ${each.url ? "" : "bad"}">
            <${Icon} name="file" /> <span class="name">${each.name}</span> ${!each.url && "Attach it again"}
          </span>`
    }
    <${IconButton} icon="close" label="Remove ${each.name}" onClick=${() => remove(each)} />
  </li>`;
  return all.length > 0 && html`<ul class="images attached">${all.map(item)}</ul>`;
}
