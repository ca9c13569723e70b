"""A round for a model that cannot be left to call tools alone: its own reply, checked against a second opinion.

Guidance never makes up a call or a value. It asks the model short questions, has it write arguments under a schema,
and holds a call back for the user. It knows no language and no tool: it goes by a tool's schema and policy, by what
the conversation literally holds, and by the model's own confidence.
"""

from turnkeeper.guidance.arguments import retry_arguments
from turnkeeper.guidance.prompts import own_instructions
from turnkeeper.guidance.round import guided_round, swallowed_look_up
from turnkeeper.guidance.warm_up import warm_up

__all__ = ["guided_round", "own_instructions", "retry_arguments", "swallowed_look_up", "warm_up"]
