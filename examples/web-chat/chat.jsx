// A chat page on the AI SDK's useChat, with approvals.
import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, getToolName, isToolUIPart, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { createRoot } from "react-dom/client";

const transport = new DefaultChatTransport({ api: "agent/v1/ai-sdk" });

function Chat() {
  const { messages, status, error, sendMessage, addToolApprovalResponse, stop } = useChat({
    transport,
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  const busy = status === "submitted" || status === "streaming";

  function onSubmit(event) {
    event.preventDefault();
    sendMessage({ text: event.target.elements.text.value });
    event.target.reset();
  }

  return (
    <>
      {messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, index) => (
            <Part key={index} part={part} onAnswer={message === messages.at(-1) && addToolApprovalResponse} />
          ))}
        </article>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form onSubmit={onSubmit}>
        <input name="text" aria-label="Message" autoComplete="off" required />
        <button disabled={busy}>Send</button>
        {busy && <button type="button" onClick={stop}>Stop</button>}
      </form>
    </>
  );
}

function Part({ part, onAnswer }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "file") return <p><a href={part.url}>{part.providerMetadata?.turnkeeper.name}</a></p>;
  if (!isToolUIPart(part)) return null;
  const answer = (approved) => () => onAnswer({ id: part.approval.id, approved });
  return (
    <div className="call">
      <code>{getToolName(part)} {JSON.stringify(part.input)}</code>
      {part.state === "approval-requested" && onAnswer ? (
        <p>
          {part.approval.descriptor.description} <button onClick={answer(true)}>Approve</button>{" "}
          <button onClick={answer(false)}>Deny</button>
        </p>
      ) : (
        <p>{part.output ?? part.errorText ?? (part.state === "output-denied" ? "Denied." : "")}</p>
      )}
    </div>
  );
}

createRoot(document.getElementById("chat")).render(<Chat />);
