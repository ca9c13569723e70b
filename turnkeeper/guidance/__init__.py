"""Step-by-step help with tools, for models that cannot be left to call them alone."""

from turnkeeper.guidance.asking import Asker
from turnkeeper.guidance.conversation import Conversation, Step, read_conversation
from turnkeeper.guidance.round import guided_round

__all__ = ["Asker", "Conversation", "Step", "guided_round", "read_conversation"]
