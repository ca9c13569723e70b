"""Having a small model read the fixed start of its prompt before the first message comes."""

from turnkeeper.exchange import PromptMessage, Request
from turnkeeper.guidance import prompts
from turnkeeper.models.base import Model
from turnkeeper.models.local import LocalModel, OnStage
from turnkeeper.runtime.setup import Setup


def warm_up(setup: Setup, model: Model, on_stage: OnStage | None) -> None:
    if isinstance(model, LocalModel):
        model.load(on_stage)
    traits, tools = model.traits(setup.settings), setup.toolbox.current()
    if (
        traits.guidance != "always"
        or setup.settings.guidance == "off"
        or not 0 < tools.tokens <= traits.prompt_tokens // 2
    ):
        return
    if on_stage:
        on_stage("Reading the tools")
    start = PromptMessage("system", (prompts.rules(tools.specs),)), PromptMessage("user", ("…",))
    model.complete(Request(start, max_tokens=1), setup.settings, lambda _: None, False)
