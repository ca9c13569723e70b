// Values as text.

export const UNKNOWN = "unknown";

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return `${seconds.toFixed(seconds < 100 ? 1 : 0)} s`;
}

export function bytes(size) {
  if (size < 1000) return plural(size, "byte");
  return size < 1e6 ? `${(size / 1000).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function when(moment) {
  const date = new Date(moment);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { timeStyle: "short" } : { dateStyle: "medium" });
}

export const moment = (at) => new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Whole numbers too big for JavaScript keep their digits: an id in a call must be shown and sent back exactly. */
export const fromJson = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );

const UNSEEN = /[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/g;

/** Characters that hide or reorder text are spelt out, so that a call reads as it will run. */
const spelt = (text) => text.replace(UNSEEN, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);

export const toJson = (value, indent = 2) => spelt(JSON.stringify(value, null, indent));

export const valueText = (value) => (typeof value === "string" && value ? spelt(value) : toJson(value));

export const argsText = (args) =>
  Object.entries(args)
    .map(([name, value]) => `${spelt(name)}: ${toJson(value, 0)}`)
    .join(", ");

export const callText = ({ name, args }) => `${name}(${argsText(args)})`;

export function titleOf({ title, forkedFrom }) {
  return (forkedFrom ? `Fork ${forkedFrom.number} · ` : "") + (title || "Empty session");
}

export const preview = (text) => text.slice(0, 240);

/** A trace spells the type as Python does, and a session's messages as the HTTP API does. */
export const imageText = (image) => `[${image.media_type ?? image.mediaType}, ${image.width}×${image.height}]`;
