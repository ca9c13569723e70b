"""The graph's steps, one a file. Each takes a `Run` and returns its change to the state."""

from turnkeeper.nodes.approve import approve
from turnkeeper.nodes.begin import begin
from turnkeeper.nodes.conclude import conclude
from turnkeeper.nodes.extract import extract
from turnkeeper.nodes.guide import guide
from turnkeeper.nodes.model import model
from turnkeeper.nodes.revise import revise
from turnkeeper.nodes.summarize import summarize
from turnkeeper.nodes.tools import tools
from turnkeeper.nodes.validate import validate

__all__ = ["approve", "begin", "conclude", "extract", "guide", "model", "revise", "summarize", "tools", "validate"]
