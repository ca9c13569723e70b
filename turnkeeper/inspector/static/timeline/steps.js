// How each kind of step reads: its `title`, one `line`, `badges`, and the `body` that unfolds.
import { argsText, callText, imageText, plural, toJson } from "../format.js";
import { Badge, Code, Fold, html, Part, Status } from "../ui.js";
import { BeforeAfter } from "./changes.js";
import { Request } from "./request.js";

const DECISIONS = { approve: "Approved", edit: "Edited", reject: "Rejected" };

const part = (title, text) => text && html`<${Part} title=${title}><${Code}>${text}<//><//>`;
const compared = (labels, ...pairs) => html`<${BeforeAfter} labels=${labels} pairs=${pairs} />`;
const badge = (shown, tone, text) => Boolean(shown) && html`<${Badge} tone=${tone}>${text}<//>`;

/** What a model step returned, before anything was read from it. */
const rawReply = ({ text, details }) =>
  [text, ...details.calls.map((call) => `${call.name} ${call.arguments}`)].filter(Boolean).join("\n");

/** A request with the settings that went with it. */
const sent = ({ details }) => ({ ...details.request, ...details.sampling, parameters: details.parameters });

const KINDS = {
  user: ({ text, details: { recalled = [], event, joined } }) => ({
    title: event ? "Event" : joined ? "Message that joined the turn" : "Message",
    icon: event ? "event" : "user",
    line: text,
    badges: badge(recalled.length, "info", `${recalled.length} recalled`),
    body: [
      part("Message", text),
      recalled.map(({ label, session_id, text }) =>
        part(`Recalled: ${label}, session ${session_id.slice(0, 8)}`, text),
      ),
    ],
  }),

  model: (step, { previous }) => {
    const { model, purpose, error, finish_reason, reasoning, parse_error, extra } = step.details;
    const returned = rawReply(step) || " ";
    const { estimated, ...provided } = extra ?? {}; // An estimate is ours, and is marked beside the tokens.
    return {
      title: purpose ? `Request: ${purpose}` : "Request",
      line: error || rawReply(step),
      badges: [badge(error, "bad", "failed"), html`<${Status} of=${finish_reason} />`],
      notable: Boolean(error) || finish_reason === "stopped",
      body: [
        html`<${Request} request=${sent(step)} previous=${previous && sent(previous)} />`,
        part("Reasoning", reasoning),
        error ? part(`Returned by ${model}`, step.text) : part(`Returned by ${model} (${finish_reason})`, returned),
        part(`${model} failed`, error),
        part("The provider could not parse the call", parse_error),
        part("From the provider", Object.keys(provided).length ? toJson(provided) : ""),
      ],
    };
  },

  assistant: ({ text, details: { calls = [], status, finish_reason, echo } }) => ({
    title: calls.length ? plural(calls.length, "call") : "Reply",
    icon: calls.length ? "check" : "assistant",
    line: calls.map(callText).join(", ") || text,
    badges: [html`<${Status} of=${status} />`, html`<${Status} of=${finish_reason} />`],
    body: [
      part("Text", text),
      calls.map((call) => part(call.name, toJson(call.args))),
      echo && html`<${Fold} class="minor" summary="Kept to send back to the provider"><${Code}>${toJson(echo)}<//><//>`,
    ],
  }),

  approval: ({ details: { call, decision } }) => ({
    title: `${DECISIONS[decision.type]} by ${call.approver ? `${decision.by} (${call.approver})` : "the user"}`,
    line: callText(decision.edited_action ?? call),
    notable: decision.type === "edit",
    body: [
      decision.edited_action
        ? compared(["The model asked", `The ${call.approver ? "approver" : "user"} chose`], { before: callText(call), after: callText(decision.edited_action) })
        : part(call.description, callText(call)),
      part("Reason", decision.message),
    ],
  }),

  tool: ({ text, details: { name, args, status, attempts, cap, artifact } }) => ({
    title: name,
    line: `${argsText(args)} → ${text}`,
    badges: [status !== "ok" && html`<${Status} of=${status} />`, badge(attempts, "warn", `attempt ${attempts}`)],
    body: [
      part("Arguments", toJson(args)),
      part(cap ? `Result (the model sees the first ${plural(cap, "character")})` : "Result", text || " "),
      part("Artifact (the model does not see it)", artifact !== undefined && toJson(artifact)),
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

/** A change to the messages in the graph's state. Its `text` is the message as it now stands. */
const stateEdit = ({ details: { edit, before, text } }) => ({
  title: `Message ${edit}`,
  line: text,
  notable: true,
  body: before === undefined ? part("Message", text) : compared(["Before", "Now"], { before, after: text }),
});

/** A call to a sub-agent. The timeline puts that one's `steps` inside it. */
const delegation = ({ details: { name, steps } }) => ({
  title: `Sub-agent ${name}`,
  icon: "assistant",
  line: plural(steps.length, "step"),
  notable: true,
  steps,
});

/** What a regenerated or edited turn took the place of. Within another such note, its steps stand before it. */
const earlierTry = ({ text, details: { steps } }) => ({
  title: "Earlier try",
  icon: "again",
  line: steps?.findLast(({ kind }) => kind === "assistant")?.text || text,
  steps,
});

const question = ({ text, details: { name } }) => ({
  title: `Question from ${name}`,
  icon: "assistant",
  line: text,
  body: part("Question", text),
});

const answer = ({ text }) => ({ title: "Answer", icon: "user", line: text, body: part("Answer", text) });

const typedYes = ({ text }) => ({ title: "Typed yes", icon: "user", line: text, body: part("Message", text) });

/** The notes that read in a way of their own, each by a detail that only it has. */
const NOTES = {
  delegated: delegation,
  replaces: earlierTry,
  edit: stateEdit,
  asks: question,
  answers: answer,
  approves: typedYes,
};

/** A message that was replaced later is shown as it was written. */
function asWritten(step) {
  const { original } = step.details;
  return original ? { ...step, text: original.text, details: { ...step.details, calls: original.calls } } : step;
}

/** `requests` holds `asked`, the latest request before this step, and `previous`, the one to compare it with. */
export function describe(step, requests) {
  const { repairs = [], calls, edited, removed, order } = step.details;
  const note = step.kind === "note" && Object.keys(NOTES).find((detail) => step.details[detail]);
  const kind = NOTES[note] ?? KINDS[step.kind];
  const view = { icon: step.kind, ...kind(asWritten(step), requests) };
  const change = (removed && "removed later") || (edited && "edited later") || (order && "inserted");
  view.badges = [view.badges, badge(change, "warn", change)];
  view.body = [view.body, part("Images", step.details.images?.map(imageText).join("\n"))];
  view.body.push(part("Files", step.details.files?.map(([name, version]) => `${name}, version ${version}`).join("\n")));
  if (!repairs.length) return view;
  const pairs = repairs.map((repair) => ({ name: repair.kind, ...sides(repair, requests.asked, calls) }));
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
