"""Reporting a tool's run to LangChain's callbacks, and so to LangSmith. A LangChain tool reports its own."""

from collections.abc import Callable, Mapping

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config, patch_config
from langchain_core.runnables.config import get_callback_manager_for_config, set_config_context
from langchain_core.tools import ToolException

from turnkeeper.common.environment import redact
from turnkeeper.common.text import to_json
from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.storage.ledger import Outcome


def reported(spec: ToolSpec, call: ToolCall, run: Callable[[], Outcome], environment: Mapping[str, str]) -> Outcome:
    """Models and chains that the tool calls are reported as its children."""
    config = ensure_config()
    described = {"name": spec.name, "description": spec.description}
    manager = get_callback_manager_for_config(config).on_tool_start(
        described, to_json(call.args), name=spec.name, inputs=call.args, tool_call_id=call.id
    )
    try:
        with set_config_context(patch_config(config, callbacks=manager.get_child())) as context:
            outcome = context.run(run)
    except BaseException as error:
        shown = redact(str(error), environment)
        manager.on_tool_error(error if shown == str(error) else ToolException(shown), tool_call_id=call.id)
        raise
    status = "success" if outcome.status == "ok" else "error"
    message = ToolMessage(outcome.text, name=spec.name, tool_call_id=call.id, artifact=outcome.artifact, status=status)
    manager.on_tool_end(message, name=spec.name)
    return outcome
