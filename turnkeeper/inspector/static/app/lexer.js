// Markdown's tokens, read so that Chinese text, ranges and sums keep their characters.
import cjkFriendly from "../vendor/marked-cjk-friendly/index.js";
import { Marked, Tokenizer } from "../vendor/marked/marked.js";

// Marked asks the next tokenizer if one returns false, and makes no token if it returns undefined.
const AS_USUAL = false;
// Chinese puts no space after an address. It ends at wide punctuation, or where Chinese follows a Latin word.
const ADDRESS_END = /(?!\p{ASCII})\p{P}|[～＞]|(?<=[a-z\d.,;!)])[\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Hang}]/iu;

/** As in 3*5*7, or 2**10 and 2**20. */
const betweenDigits = (before, text) => /\d/.test(before) && /^[*~]+\d/.test(text);

const tokenizer = {
  emStrong: (text, _, before) => (betweenDigits(before, text) ? undefined : AS_USUAL),
  del: (text, _, before) => (text.startsWith("~~") && !betweenDigits(before, text) ? AS_USUAL : undefined),
  url(text) {
    const address = Tokenizer.prototype.url.call(this, text);
    return address && Tokenizer.prototype.url.call(this, address.raw.split(ADDRESS_END, 1)[0]);
  },
};

const marked = new Marked({ gfm: true, breaks: true }, cjkFriendly(), { tokenizer });

export const lex = (text) => marked.lexer(text);
