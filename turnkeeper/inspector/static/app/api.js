// The server's HTTP API. URLs are relative, because the app may be mounted under a prefix.
import { fromJson } from "../format.js";
import { query, state } from "./state.js";

const KEY = "turnkeeper-key";

/** `status` is 0 when the server could not be reached. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => KEY in sessionStorage;
/** Whatever else the tab has stored belongs to the last user. */
export const forgetKey = () => sessionStorage.clear();

export function setKey(key) {
  forgetKey();
  sessionStorage.setItem(KEY, key);
}

export const sessionPath = (id, rest = "") => `sessions/${encodeURIComponent(id)}${rest}`;
export const filePath = (session, name) => sessionPath(session, `/files/${encodeURIComponent(name)}`);
export const imagePath = (session, id) => sessionPath(session, `/images/${id}`);

function unreachable() {
  throw new ApiError("The server cannot be reached.", 0);
}

export async function request(method, path, values = {}, moreHeaders = {}, signal = null) {
  const named = { userId: state.route.user, ...values };
  const body = ["POST", "PATCH"].includes(method) ? JSON.stringify(named) : null;
  const headers = {
    ...moreHeaders,
    ...(body && { "Content-Type": "application/json" }),
    ...(hasKey() && { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` }),
  };
  const url = body ? `v1/${path}` : `v1/${path}?${query(named)}`;
  const response = await fetch(url, { method, headers, body, signal }).catch(unreachable);
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new ApiError(answer?.error?.message ?? `The server answered ${response.status}.`, response.status);
}

export const get = async (path, values) => fromJson(await (await request("GET", path, values)).text());

export const post = async (path, values) => fromJson(await (await request("POST", path, values)).text());

/** Yields `[name, data]` for each server-sent event. EventSource can send neither a body nor a key. */
export async function* events(method, path, values, headers) {
  const response = await request(method, path, values, headers);
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const { done, value } = await reader.read().catch(unreachable);
    if (done) return;
    const blocks = (rest + value).split(/\r?\n\r?\n/);
    rest = blocks.pop();
    for (const block of blocks) {
      const field = (name) => block.match(new RegExp(`(?:^|\n)${name}: ?([^\r\n]*)`))?.[1];
      if (field("data")) yield [field("event"), fromJson(field("data"))];
    }
  }
}
