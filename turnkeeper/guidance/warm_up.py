"""Having a small model read the fixed start of its prompt before the first message comes."""

from turnkeeper.exchange import PromptMessage, Request
from turnkeeper.guidance.guided_request import fixed_start, read_stamp
from turnkeeper.memory.rendering import stamp
from turnkeeper.models.base import Model, OnStage
from turnkeeper.runtime.setup import Setup


def warm_up(setup: Setup, model: Model, on_stage: OnStage | None) -> None:
    model.load(on_stage)
    traits, tools = model.traits(setup.settings), setup.toolbox.current()
    guided = traits.guidance == "always" and setup.settings.guidance != "off"
    if not guided or not tools.specs or not tools.fits(traits.prompt_tokens):
        return
    if on_stage:
        on_stage("Reading the tools")
    now = read_stamp(stamp(setup.now()))
    start = PromptMessage("system", fixed_start(tools.specs, now)), PromptMessage("user", ("…",))
    model.complete(Request(start, max_tokens=1), setup.settings, lambda _: None, False)
