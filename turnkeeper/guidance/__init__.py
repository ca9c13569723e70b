"""A round in small steps, for models that cannot be left to call tools alone.

Guidance never writes or changes a call. It constrains what the model writes, asks it again, or holds a call back and
has the user asked. It knows no language and no tool: it goes by a tool's schema and policy, by what the conversation
literally holds, and by the model's own confidence.
"""

from turnkeeper.guidance.arguments import retry_arguments
from turnkeeper.guidance.prompts import own_instructions
from turnkeeper.guidance.round import guided_round
from turnkeeper.guidance.warm_up import warm_up

__all__ = ["guided_round", "own_instructions", "retry_arguments", "warm_up"]
