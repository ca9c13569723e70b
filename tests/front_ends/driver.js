// Runs the real JavaScript clients for a Python test. Each line of input is a JSON string of code, whose result is
// printed as one line of JSON.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";

const [url] = process.argv.slice(2);
const AsyncFunction = (async () => {}).constructor;
const print = console.log;
console.log = console.error;

/** `chat.requests` counts what the chat has sent. */
function newChat(query = "") {
  const chat = new Chat({
    id: "s",
    transport: new DefaultChatTransport({
      api: `${url}/v1/ai-sdk${query}`,
      fetch: (...request) => (chat.requests++, fetch(...request)),
    }),
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  return Object.assign(chat, { requests: 0 });
}

async function until(condition) {
  while (!condition()) await new Promise((wake) => setTimeout(wake, 10));
}

const scope = { chat: newChat(), agent: new HttpAgent({ url: `${url}/v1/ag-ui`, threadId: "s" }), newChat, until, url };

for await (const line of createInterface({ input: process.stdin })) {
  const outcome = await new AsyncFunction("scope", `with (scope) { ${JSON.parse(line)} }`)(scope).then(
    (value) => ({ value: value ?? null }),
    (error) => ({ error: String(error) }),
  );
  print(JSON.stringify(outcome));
}
process.exit();
