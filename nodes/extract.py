"""Get the answer as the object that the caller asked for, with feedback until it is valid."""

from dataclasses import asdict

from pydantic import BaseModel, ValidationError

from turnkeeper.calls.signature import json_schema
from turnkeeper.calls.tool import problems
from turnkeeper.common.text import to_json
from turnkeeper.errors import OutputError
from turnkeeper.exchange import RawReply, Request, ToolSpec
from turnkeeper.memory.prompt import without_tool_roles
from turnkeeper.nodes.shared.model_request import ask
from turnkeeper.nodes.shared.prompting import build_prompt
from turnkeeper.nodes.shared.replies import refusal_text
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update
from turnkeeper.repair import read_object
from turnkeeper.storage.entries import Entry, entry_data

_ASK = "Now give that answer as one JSON object that follows this schema, and nothing else:\n"


def extract(run: Run) -> Update:
    wanted = run.caller.output
    if wanted is not None and run.window and _is_the_models_answer(run.window[-1]):
        spec = ToolSpec(wanted.__name__, "", json_schema(wanted))
        fault = _keep_if_valid(run, RawReply(run.window[-1].text), spec, wanted, screened=True)
        feedback = ""
        for attempt in range(run.settings.max_rounds):
            if not fault:
                break
            fault = _keep_if_valid(run, _ask(run, spec, feedback), spec, wanted)
            feedback = f"\n{fault} (Attempt {attempt + 2}.)"
        if fault:
            raise OutputError(
                f"The model gave no valid {spec.name} in {run.settings.max_rounds} attempts: {fault} "
                "Its reply is saved. Resume with a simpler output, or use a stronger model."
            )
    return run.update(extracting=False)


def _is_the_models_answer(reply: Entry) -> bool:
    return reply.finish_reason != "refusal" and reply.data.get("status") != "stopped"


def _ask(run: Run, spec: ToolSpec, feedback: str) -> RawReply:
    def request(budget: int) -> Request:
        prompt = build_prompt(run, budget, _ASK + to_json(spec.parameters) + feedback)
        return Request(tuple(without_tool_roles(prompt)), schema=spec.parameters)

    reply = ask(run, request, "output")
    if reply.finish_reason == "refusal":
        said = run.hooks.reply(refusal_text(run, reply))
        raise OutputError(f"The model declined to give the {spec.name}: {said} Its reply is saved.")
    return reply


def _keep_if_valid(run: Run, reply: RawReply, spec: ToolSpec, wanted: type[BaseModel], screened: bool = False) -> str:
    """Returns what is wrong; empty once the object is recorded."""
    value, repairs, fault = read_object(reply, spec)
    if fault:
        return fault
    text = to_json(value) if screened else run.hooks.reply(to_json(value))
    try:
        wanted.model_validate_json(text)
    except ValidationError as error:
        return f"The object is not valid ({problems(error)})."
    shown = [] if "on_reply" in run.hooks else [asdict(repair) for repair in repairs]  # They quote the raw reply.
    run.journal.record(Entry("output", run.turn, text, entry_data({"repairs": shown})))
    return ""
