// How each kind of step reads: its `title`, one `line`, `badges`, and the `body` that unfolds.
import { argsText, callText, plural, toJson } from "../format.js";
import { Badge, Code, html, Part, Status } from "../ui.js";
import { BeforeAfter } from "./changes.js";
import { Request } from "./request.js";

const DECISIONS = { approve: "Approved", edit: "Edited", reject: "Rejected" };

const part = (title, text) => text && html`<${Part} title=${title}><${Code}>${text}<//><//>`;
const compared = (labels, ...pairs) => html`<${BeforeAfter} labels=${labels} pairs=${pairs} />`;
const badge = (shown, tone, text) => Boolean(shown) && html`<${Badge} tone=${tone}>${text}<//>`;

/** What a model step returned, before anything was read from it. */
const rawReply = ({ text, details }) =>
  [text, ...details.calls.map((call) => `${call.name} ${call.arguments}`)].filter(Boolean).join("\n");

const KINDS = {
  user: ({ text, details: { recalled = [] } }) => ({
    title: "Message",
    line: text,
    badges: badge(recalled.length, "info", `${recalled.length} recalled`),
    body: [
      part("Message", text),
      recalled.map(({ label, session_id, text }) =>
        part(`Recalled: ${label}, session ${session_id.slice(0, 8)}`, text),
      ),
    ],
  }),

  model: (step, asked) => {
    const { model, purpose, error, finish_reason, reasoning, parse_error, extra, request } = step.details;
    return {
      title: purpose ? `Request: ${purpose}` : "Request",
      line: error || rawReply(step),
      badges: [badge(error, "bad", "failed"), badge(finish_reason === "length", "warn", "cut off")],
      notable: Boolean(error),
      body: [
        html`<${Request} request=${request} previous=${asked?.details.request} />`,
        part("Reasoning", reasoning),
        error ? part(`${model} failed`, error) : part(`Returned by ${model} (${finish_reason})`, rawReply(step) || " "),
        part("The provider could not parse the call", parse_error),
        part("From the provider", extra && toJson(extra)),
      ],
    };
  },

  assistant: ({ text, details: { calls = [], status } }) => ({
    title: calls.length ? plural(calls.length, "call") : "Reply",
    icon: calls.length ? "check" : "assistant",
    line: calls.map(callText).join(", ") || text,
    badges: html`<${Status} of=${status} />`,
    body: [part("Text", text), calls.map((call) => part(call.name, toJson(call.args)))],
  }),

  approval: ({ details: { call, decision } }) => ({
    title: DECISIONS[decision.type],
    line: callText(decision.edited_action ?? call),
    notable: decision.type === "edit",
    body: [
      decision.edited_action
        ? compared(["Asked", "Edited"], { before: callText(call), after: callText(decision.edited_action) })
        : part(call.description, callText(call)),
      part("Reason", decision.message),
    ],
  }),

  tool: ({ text, details: { name, args, status, attempts, cap } }) => ({
    title: name,
    line: `${argsText(args)} → ${text}`,
    badges: [status !== "ok" && html`<${Status} of=${status} />`, badge(attempts, "warn", `attempt ${attempts}`)],
    body: [
      part("Arguments", toJson(args)),
      part(cap ? `Result (the model sees the first ${plural(cap, "character")})` : "Result", text || " "),
    ],
  }),

  summary: ({ text, details: { before, through } }) => ({
    title: "Summary",
    line: `Now covers the turns up to ${through}`,
    notable: true,
    body: compared(["Before", "After"], { before, after: text }),
  }),

  output: ({ text }) => ({ title: "Output", line: text, body: part("Object", text) }),

  note: ({ text, details: { repairs, ...facts } }) => ({
    title: "Note",
    line: text,
    body: [part("Note", text), Object.keys(facts).length > 0 && part("Details", toJson(facts))],
  }),
};

/** `asked` is the latest model step before this one. */
export function describe(step, asked) {
  const view = { icon: step.kind, ...KINDS[step.kind](step, asked) };
  const { repairs = [], calls } = step.details;
  if (!repairs.length) return view;
  const pairs = repairs.map((repair) => ({ name: repair.kind, ...sides(repair, asked, calls) }));
  return {
    ...view,
    badges: [view.badges, badge(true, "warn", plural(repairs.length, "repair"))],
    notable: true,
    body: [compared(["Raw", "Mended"], ...pairs), part("Text", step.text)],
  };
}

/** A dialect repair names only the dialect, so the reply itself stands for its raw side. */
function sides({ kind, before, after }, asked, calls) {
  if (kind !== "dialect" || !asked) return { before, after };
  const read = calls?.map(callText).join("\n");
  return { before: rawReply(asked), after: read ?? after };
}
