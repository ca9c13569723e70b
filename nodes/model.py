"""One round: offer the model its tools, and take its raw reply."""

from turnkeeper.exchange import Request
from turnkeeper.guidance import retry_arguments, swallowed_look_up
from turnkeeper.nodes.shared.model_request import as_round, ask, needs_guidance, traits_of
from turnkeeper.nodes.shared.prompting import build_prompt, note_offered
from turnkeeper.nodes.shared.replies import hand_to_validate
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update, awaits_reply


def model(run: Run) -> Update:
    if not awaits_reply(run.state):
        return {}
    # The round was routed before a fallback to this model, or while it was down and its needs unknown.
    if needs_guidance(run, traits_of(run, run.model)):
        return run.update(guided=True)
    if run.settings.guidance == "auto" and run.traits.guidance == "after_fault":
        round_ = as_round(run)
        if reply := retry_arguments(round_) or swallowed_look_up(round_):
            return hand_to_validate(run, reply, guided=False)
    note_offered(run)

    def request(budget: int) -> Request:
        return Request(build_prompt(run, budget - run.offered.tokens, run.progress.feedback), run.offered.specs)

    return hand_to_validate(run, ask(run, request, show=run.setup.answer_model is None), guided=False)
