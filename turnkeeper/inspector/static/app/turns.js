// A session's messages as turns, with what is streaming laid over them.

const MADE_BY_THE_AGENT = ["reply", "edit", "tool"];

/**
 * Each turn has its `number`; its opening `message`, with `images` and `files`; the `items` that followed; and the
 * files that it `made`. `event` says that the application, not the user, sent the message. An item is a `text` of the
 * model's; a further `message` that joined the turn; or a `call` with its `images`, its `questions` and the calls that a
 * sub-agent made `below` it.
 */
export function turnsOf(session, run) {
  const { messages = [], versions = [], pending = [] } = session ?? {};
  const turns = new Map();
  const turn = (number) => {
    const empty = { number, session: session?.id, message: "", images: [], files: [], items: [], made: [] };
    return turns.get(number) ?? turns.set(number, empty).get(number);
  };
  for (const message of messages) ADD[message.role](turn(message.turn), message, versions);
  for (const [number, each] of turns) each.made = madeIn(number, versions);
  if (session?.running && !run && turns.has(session.turns)) markRunning(turns.get(session.turns));
  else if (!run && turns.has(session?.turns)) markWaiting(turns.get(session.turns), pending);
  if (!run) return [...turns.values()];

  const { id, message, attachments, replaces } = run.request;
  const stored = messages.find(({ requestId }) => requestId === id);
  let number = stored?.turn ?? run.request.number;
  if (message !== undefined && !stored) {
    if (replaces) for (const later of [...turns.keys()].filter((each) => each >= number)) turns.delete(later);
    else number = Math.max(number, (session?.turns ?? 0) + 1); // Another turn may have come first.
    const images = attachments.filter(({ isImage }) => isImage);
    Object.assign(turn(number), { message, images, files: attachments.filter(({ isImage }) => !isImage) });
  }
  overlay(turn(number), run);
  return [...turns.values()];
}

const ADD = {
  user(turn, { content, images, files, event }, versions) {
    // A message that is too long becomes a file, which its sender did not attach.
    const isOverflow = ({ name }) => versions.some((each) => each.name === name && each.origin === "message");
    const said = { message: content, images, files: files.filter((file) => !isOverflow(file)), event };
    if (turn.opened) turn.items.push(said);
    else Object.assign(turn, said, { opened: true });
  },

  assistant(turn, { content, calls, subAgentCalls, questions, finishReason, stopped, interrupted }) {
    const item = (call) => ({
      call,
      below: subAgentCalls.filter(({ id }) => isBelow(id, call)),
      questions: questions.filter(({ callId }) => callId === call.id || isBelow(callId, call)),
    });
    turn.items.push(...(content ? [{ text: content, interrupted }] : []), ...calls.map(item));
    Object.assign(turn, { answered: !calls.length && !interrupted, ending: stopped || interrupted ? "stopped" : finishReason });
  },

  tool: (turn, { callId, images }) => Object.assign(turn.items.find(({ call }) => call?.id === callId) ?? {}, { images }),
};

/** The turn with all that the user sent in it as one message, to be sent again. */
export function asOneMessage(turn) {
  const said = [turn, ...turn.items.filter((item) => "message" in item)];
  const files = new Map(said.flatMap(({ files }) => files).map((file) => [file.name, file]));
  const texts = said.map(({ message }) => message).filter(Boolean);
  return { ...turn, message: texts.join("\n\n"), images: said.flatMap(({ images }) => images), files: [...files.values()] };
}

/** A sub-agent's call has the id of the call to that agent, a dot, and its own. */
export const isBelow = (id, call) => id.startsWith(`${call.id}.`);

/** The last version of each. */
function madeIn(number, versions) {
  const made = versions.filter(({ turn, origin }) => turn === number && MADE_BY_THE_AGENT.includes(origin));
  return [...new Map(made.map((version) => [version.name, version])).values()];
}

/** Gives each call of the turn, a sub-agent's too, the status that `statusOf` returns for it, if any. */
function restate(turn, statusOf) {
  const restated = (call) => ({ ...call, status: statusOf(call) || call.status });
  for (const item of turn.items.filter(({ call }) => call)) {
    Object.assign(item, { call: restated(item.call), below: item.below.map(restated) });
  }
}

/** A call that has started has no result text until it ends. */
function markRunning(turn) {
  restate(turn, (call) => call.status === "unknown" && !call.result && "running");
  turn.running = true;
}

/** A call that waits in its middle, for an answer or for its sub-agent, has no status of its own that says so. */
function markWaiting(turn, pending) {
  const callId = (card) => card.id.replace(/~\d+$/, "");
  restate(turn, (call) => {
    const cards = pending.filter((card) => callId(card) === call.id || isBelow(card.id, call));
    if (cards.some((card) => card.lastAttempt === "running")) return "running";
    return cards.some((card) => card.reason === "question" || isBelow(card.id, call)) && "needs_approval";
  });
  for (const item of turn.items.filter(({ call }) => call)) {
    const isOnACard = ({ callId: id, answer }) => answer === null && pending.some((card) => callId(card) === id);
    item.questions = item.questions.filter((question) => !isOnACard(question));
  }
}

function overlay(turn, run) {
  markRunning(turn);
  // A resumed turn writes its reply anew.
  if (!turn.answered) Object.assign(turn, { items: turn.items.filter((item) => !item.interrupted), ending: null });
  if (run.kept && !turn.items.some(({ text }) => text === run.kept.trim())) turn.items.push({ text: run.kept });
  for (const call of run.calls.values()) {
    const stored = turn.items.find((item) => item.call?.id === call.id);
    if (stored) stored.call = call;
    else turn.items.push({ call, below: [], questions: [] });
  }
  if (run.text && !turn.answered) turn.items.push({ text: run.text });
}
