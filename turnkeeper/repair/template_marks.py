"""The tags and template tokens of each model family."""

import re
from collections.abc import Iterable


def any_of(tokens: Iterable[str]) -> str:
    """A pattern for these tokens. Decoders often double DeepSeek's wide bars, or make them ASCII."""
    escaped = (re.escape(token) for token in sorted(tokens, key=len, reverse=True))
    return "|".join(token.replace("｜", "[｜|]{1,2}").replace("▁", "[▁_ ]") for token in escaped)


VENDOR = r"(?: ?[｜|]{1,2} ?DSML ?[｜|]{1,2} ?|[A-Za-z0-9]{1,20}+(?::|_(?=tool_call|function_call|arg_)))?"
"""A pattern for what a family may put before a tag's name, as in `<｜DSML｜invoke`, `<seed:…` and `<longcat_…`."""
MINIMAX_MARK = "]<]minimax[>["
GEMMA_QUOTE = r'<\|\\?"\|>?'
"""A pattern, since parsers leave this token escaped or cut short."""

_VENDOR_TAGS = ("tool_call", "tool_calls", "function_call", "function_calls")
_CALL_TAGS = (*_VENDOR_TAGS, "toolcall", "tool-call", "tool_use", "tool_code", "tools", "functioncall")
CALL_OPENERS = (
    *(f"<{tag}>" for tag in _CALL_TAGS),
    *("[TOOL_CALLS]", "[TOOL_CALL]", "[TOOL_REQUEST]", "<|python_tag|>", "<|python_start|>"),
    *("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<|tool_calls_section_begin|>"),
    *("<|tool_call|>", "<|tool_calls|>", "<|tool_call>", "<|tool_call_start|>", "<start_function_call>"),
    *("<|action_start|>", "<|plugin|>", "<|START_ACTION|>", MINIMAX_MARK),
)
CALL_CLOSERS = (
    *(f"</{tag}>" for tag in _CALL_TAGS),
    *("[/TOOL_CALLS]", "[/TOOL_CALL]", "[END_TOOL_REQUEST]", "<|python_end|>", "<|eom_id|>", "<|call|>"),
    *("<｜tool▁calls▁end｜>", "<｜tool▁call▁end｜>", "<|tool_calls_section_end|>"),
    *("<|/tool_call|>", "<|/tool_calls|>", "<tool_call|>", "<end_function_call>"),
    *("<|action_end|>", "<|END_ACTION|>"),
)
OPENER = rf"{any_of(CALL_OPENERS)}|<{VENDOR}(?:{'|'.join(_VENDOR_TAGS)})>"
CLOSER = rf"{any_of(CALL_CLOSERS)}|</{VENDOR}(?:{'|'.join(_VENDOR_TAGS)})>"
CALL_FENCES = ("tool_code", "tool_call", "tool_calls", "tool_use", "tool", "function_call")
"""Fence languages that mean a call."""
DATA_FENCES = ("", "json", "jsonc", "json5", "xml", "text")
CODE_FENCES = ("python", "py")

_THINK_TAGS = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think", "longcat_think")
REASONING = {
    **{f"<{tag}>": f"</{tag}>" for tag in _THINK_TAGS},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
REASONING_CLOSERS = tuple(closer for closer in REASONING.values() if closer != "<|end|>")

RESULTS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("tool_response", "tool_result", "tool_output", "function_results")},
    "[TOOL_RESULTS]": "[/TOOL_RESULTS]",
    "<｜tool▁outputs▁begin｜>": "<｜tool▁outputs▁end｜>",
    "<｜tool▁output▁begin｜>": "<｜tool▁output▁end｜>",
}

NOISE = (
    *("<|im_end|>", "<|eot_id|>", "<|endoftext|>", "<end_of_turn>", "<｜end▁of▁sentence｜>"),
    *("<|end|>", "<|return|>", "<|start|>assistant", "<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    *("<|channel|>final<|message|>", "<|channel|>commentary<|message|>"),
)
"""Tokens that frame a message and say nothing."""
