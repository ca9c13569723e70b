"""A scripted `Reply` in each provider's protocol, written from their docs."""

import json


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def of(path):
    ends = {"/api/chat": Ollama, "/responses": Responses, "/messages": Anthropic, "Content": Gemini}
    return next((form for end, form in ends.items() if path.partition("?")[0].endswith(end)), ChatCompletions)()


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def calls_of(reply):
    for index, (name, args) in enumerate(reply.calls):
        yield reply.ids[index] if reply.ids else f"call_{index}", name, args if isinstance(args, str) else dumps(args)


def logprobs_of(text):
    entries = ({"token": piece, "logprob": -0.5} for piece in pieces(text))
    return [entry | {"top_logprobs": [entry, {"token": "x", "logprob": -2.0}]} for entry in entries]


class Format:
    stream_type = "text/event-stream"

    def error(self, text, status):
        return {"error": {"message": text}}

    def stream(self, reply, body):
        for event in self.events(reply, body):
            yield (f"event: {event['type']}\n" if "type" in event else "") + f"data: {dumps(event)}\n\n"


class Ollama(Format):
    stream_type = "application/x-ndjson"

    def error(self, text, status):
        return {"error": text}

    def stream(self, reply, body):
        return (f"{dumps(line)}\n" for line in self.events(reply, body))

    def events(self, reply, body):
        made = [{"function": {"name": name, "arguments": args}} for name, args in reply.calls]
        texts = [("thinking", piece) for piece in pieces(reply.reasoning)]
        for key, piece in texts + [("content", piece) for piece in pieces(reply.text)]:
            logprobs = {"logprobs": logprobs_of(piece)} if body.get("logprobs") else {}
            yield {"message": {"role": "assistant", "content": "", key: piece}, "done": False} | logprobs
        yield {"message": {"role": "assistant", "content": "", "tool_calls": made}, "done": False}
        if reply.stream_error:
            yield {"error": reply.stream_error}
        elif reply.finish:
            counts = {"prompt_eval_count": reply.input_tokens, "eval_count": 5}
            yield {"message": {"role": "assistant", "content": ""}, "done": True, "done_reason": reply.finish} | counts


class ChatCompletions(Format):
    def whole(self, reply, body):
        message = {"content": reply.text or None, "tool_calls": self.calls(reply) or None} | self.head(reply)
        choice = {"message": message, "finish_reason": reply.finish} | self.logprobs(reply.text, body)
        return self.envelope(choice, "chat.completion") | self.usage(reply)

    def stream(self, reply, body):
        return [*super().stream(reply, body), "data: [DONE]\n\n"]

    def events(self, reply, body):
        deltas = [self.head(reply), *({"content": piece} for piece in pieces(reply.text)), *reply.deltas]
        for index, call in enumerate(self.calls(reply)):
            deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
            for piece in pieces(call["function"]["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        for delta in deltas:
            yield self.envelope({"delta": delta} | self.logprobs(delta.get("content", ""), body))
        if reply.stream_error:
            yield {"error": {"message": reply.stream_error}}
        elif reply.finish:
            yield self.envelope({"delta": {}, "finish_reason": reply.finish})
            yield self.envelope(None) | self.usage(reply)

    def head(self, reply):
        given = {"role": "assistant", "reasoning_content": reply.reasoning, "refusal": reply.refusal}
        return {name: value for name, value in given.items() if value} | reply.fields

    def calls(self, reply):
        made = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": args}}
            for id, name, args in calls_of(reply)
        ]
        if made and reply.signature:
            made[0]["extra_content"] = {"google": {"thought_signature": reply.signature}}
        return made

    def logprobs(self, text, body):
        return {"logprobs": {"content": logprobs_of(text)}} if text and body.get("logprobs") else {}

    def usage(self, reply):
        sent = reply.input_tokens
        return {"usage": {"prompt_tokens": sent, "completion_tokens": 5, "total_tokens": sent + 5}}

    def envelope(self, choice, kind="chat.completion.chunk"):
        choices = [{"index": 0} | choice] if choice else []
        return {"id": "chatcmpl-1", "object": kind, "created": 0, "model": "mock", "choices": choices}


class Responses(Format):
    def whole(self, reply, body):
        output = []
        if reply.reasoning:
            summary = [{"type": "summary_text", "text": reply.reasoning}]
            sealed = reply.signature if "reasoning.encrypted_content" in body.get("include", ()) else None
            output.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": sealed})
        span = {"start_index": 0, "end_index": len(reply.text)}
        notes = [{"type": "url_citation", "url": url, "title": "A page", **span} for url in reply.sources]
        if reply.text or reply.refusal:
            text = {"type": "output_text", "text": reply.text, "annotations": notes}
            content = [{"type": "refusal", "refusal": reply.refusal} if reply.refusal else text]
            output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
        for id, name, args in calls_of(reply):
            output.append({"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": args})
        why = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reply.finish)
        end = {"status": "incomplete", "incomplete_details": {"reason": why}} if why else {"status": "completed"}
        usage = {"input_tokens": reply.input_tokens, "output_tokens": 5, "total_tokens": reply.input_tokens + 5}
        envelope = {"id": "resp_1", "object": "response", "created_at": 0, "model": "mock"}
        return envelope | {"output": output, "usage": usage} | end

    def events(self, reply, body):
        whole = self.whole(reply, body)
        yield {"type": "response.created", "response": whole | {"output": [], "status": "in_progress"}}
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
            yield {"type": "response.output_item.added", "item": item | empty} | at
            for piece in pieces(item.get("arguments", "")):
                yield {"type": "response.function_call_arguments.delta", "delta": piece} | at
            if item["type"] == "message" and reply.refusal:
                yield {"type": "response.refusal.done", "refusal": reply.refusal} | at
            elif item["type"] == "message":
                yield from ({"type": "response.output_text.delta", "delta": piece} | at for piece in pieces(reply.text))
                yield {"type": "response.output_text.done", "text": reply.text} | at
            yield {"type": "response.output_item.done", "item": item} | at
        if reply.stream_error:
            yield {"type": "error", "code": "server_is_overloaded", "message": reply.stream_error}
        elif reply.finish:
            yield {"type": f"response.{whole['status']}", "response": whole}


class Anthropic(Format):
    def error(self, text, status):
        kind = "overloaded_error" if status == 529 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": text}}

    def whole(self, reply, body):
        content = [{"type": "thinking", "thinking": reply.reasoning, "signature": reply.signature}] * bool(
            reply.reasoning
        )
        content += [{"type": "text", "text": reply.text}] * bool(reply.text)
        for id, name, args in calls_of(reply):
            content.append({"type": "tool_use", "id": id, "name": name, "input": json.loads(args)})
        usual = "tool_use" if reply.calls else "end_turn"
        why = {"stop": usual, "length": "max_tokens", "content_filter": "refusal"}.get(reply.finish, reply.finish)
        usage = {"input_tokens": reply.input_tokens, "output_tokens": 5}
        envelope = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        return envelope | {"content": content, "stop_reason": why, "usage": usage}

    def events(self, reply, body):
        whole = self.whole(reply, body)
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        for index, block in enumerate(whole["content"]):
            keys = [key for key in ("thinking", "signature", "text", "input") if key in block]
            empty = {key: type(block[key])() for key in keys}
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            for key in keys:
                kind, name = ("input_json", "partial_json") if key == "input" else (key, key)
                text = dumps(block[key]) if key == "input" else block[key]
                for piece in [text] if key == "signature" else pieces(text):
                    delta = {"type": f"{kind}_delta", name: piece}
                    yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        if reply.stream_error:
            yield self.error(reply.stream_error, 529)
        elif reply.finish:
            yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
            yield {"type": "message_stop"}


class Gemini(Format):
    def error(self, text, status):
        return {"error": {"code": status, "message": text, "status": "UNAVAILABLE" if status > 499 else "INVALID"}}

    def whole(self, reply, body, parts=None, last=True):
        why = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(reply.finish, reply.finish)
        parts = [{"text": reply.text}] * bool(reply.text) + self.calls(reply) if parts is None else parts
        candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": why} if last else {})
        sent = reply.input_tokens
        usage = {"promptTokenCount": sent, "candidatesTokenCount": 5, "totalTokenCount": sent + 5}
        said = {"promptFeedback": {"blockReason": reply.refusal}} if reply.refusal else {"candidates": [candidate]}
        return said | {"usageMetadata": usage, "modelVersion": "gemini-3-flash-preview"}

    def events(self, reply, body):
        for part in [*({"text": piece} for piece in pieces(reply.text)), *self.calls(reply)]:
            yield self.whole(reply, body, [part], last=False)
        if reply.stream_error:
            yield self.error(reply.stream_error, 503)
        elif reply.finish:
            yield self.whole(reply, body, [{"text": ""}])

    def calls(self, reply):
        made = [{"functionCall": {"name": name, "args": args}} for name, args in reply.calls]
        if made and reply.signature:
            made[0]["thoughtSignature"] = reply.signature
        return made
