"""Having a small model read the fixed start of its prompt before the first message comes."""

from datetime import datetime

from turnkeeper.calls.tool import Toolset
from turnkeeper.exchange import PromptMessage, Request
from turnkeeper.guidance.guided_request import fixed_start
from turnkeeper.memory.rendering import stamp
from turnkeeper.models.base import Model, OnStage
from turnkeeper.settings import Settings


def warm_up(model: Model, settings: Settings, tools: Toolset, now: datetime, on_stage: OnStage | None) -> None:
    model.load(on_stage)
    traits = model.traits(settings)
    guided = traits.guidance == "always" and settings.guidance != "off"
    if not guided or not tools.specs or not tools.fits(traits.prompt_tokens):
        return
    if on_stage:
        on_stage("Reading the tools")
    start, specs = fixed_start(tools.specs, traits, stamp(now))
    messages = PromptMessage("system", (*start, settings.system_prompt)), PromptMessage("user", ("…",))
    model.complete(Request(messages, specs, max_tokens=1), settings, lambda _: None, False)
