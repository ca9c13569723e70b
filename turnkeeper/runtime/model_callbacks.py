"""LangChain's callbacks for a model that is no LangChain model, such as `local` or a scripted one."""

from dataclasses import replace
from functools import partial

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import get_callback_manager_for_config
from langgraph.constants import TAG_NOSTREAM

from turnkeeper.common.unobserved import unobserved
from turnkeeper.exchange import PromptMessage, RawReply, Request
from turnkeeper.models.base import Model, OnText
from turnkeeper.settings import Settings
from turnkeeper.storage.entries import call_data
from turnkeeper.storage.messages import usage_metadata

_HELD = "[Held back for on_reply.]"


def complete_with_callbacks(
    model: Model, request: Request, settings: Settings, on_text: OnText, stream: bool, held: bool = False
) -> RawReply:
    """`held`: the callbacks get none of the reply's words, whatever the model."""
    callbacks = None if model.runs_callbacks and not held else get_callback_manager_for_config(ensure_config())
    if callbacks is None or not callbacks.handlers:
        return model.complete(request, settings, on_text, stream)
    callbacks.add_tags([TAG_NOSTREAM], inherit=False)  # Raw text may hold a call or reasoning.
    (started,) = callbacks.on_chat_model_start({}, [[_message(m) for m in request.messages]], name=model.name)

    def on_token(text: str) -> None:
        started.on_llm_new_token(text)
        on_text(text)

    try:
        complete = partial(model.complete, request, settings, on_text if held else on_token, stream)
        reply = unobserved(complete) if held else complete()
    except BaseException as error:
        started.on_llm_error(error)
        raise
    calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.arguments}} for call in reply.calls]
    message = AIMessage(
        _HELD if held else reply.text,
        additional_kwargs={"tool_calls": calls} if calls else {},
        usage_metadata=usage_metadata(reply.input_tokens, reply.output_tokens),
        response_metadata={"model_name": model.name, "finish_reason": reply.finish_reason},
    )
    started.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))
    return reply


def without_words(reply: RawReply) -> RawReply:
    """What may be shown of a reply that `on_reply` has not passed."""
    return replace(reply, text=reply.text and _HELD, reasoning="", parse_error=reply.parse_error and _HELD, refusal="")


def _message(message: PromptMessage) -> BaseMessage:
    if message.role == "assistant":
        return AIMessage(message.content, tool_calls=call_data(message.calls))
    if message.role == "tool":
        return ToolMessage(message.content, tool_call_id=message.call_id, name=message.name)
    return (SystemMessage if message.role == "system" else HumanMessage)(message.content)
