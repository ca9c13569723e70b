"""What Anthropic's and Google's models need beyond any LangChain model. Neither package is imported here."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar

from langchain_core.messages import HumanMessage

from turnkeeper.exchange import PromptMessage, RawReply, Request
from turnkeeper.models.base import Adjustments, MakeAttempt, Model, OnText, nearest_effort
from turnkeeper.settings import Settings

# Older models have no levels of effort, and take a number of tokens.
_THINKING_TOKENS = {"off": 0, "minimal": 1024, "low": 2048, "medium": 8192}
_MOST_THINKING_TOKENS = 16_384
_LEVELS_IF_UNKNOWN = ("low", "medium", "high")
_MOST_PAUSES = 5
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class AnthropicModel(Model):
    _REFUSALS: ClassVar[dict[str, str]] = {
        # A thinking block is valid only after the very prompt that it was written for, which a summary changes.
        "drop_stale_thinking": r"prefix_mismatch_behavior",
        "no_thinking_type": r"thinking[.=]\W*type|adaptive thinking",
        **Model._REFUSALS,
        "no_effort": rf"effort|{Model._REFUSALS['no_effort']}",
    }

    def complete(
        self,
        request: Request,
        settings: Settings,
        on_text: OnText,
        stream: bool,
        make: MakeAttempt = lambda attempt: attempt.send(),
    ) -> RawReply:
        """Anthropic pauses a long run of its own tools, and goes on when the reply so far is sent back."""
        parts = [super().complete(request, settings, on_text, stream, make)]
        while parts[-1].finish_reason == "paused" and len(parts) <= _MOST_PAUSES:
            so_far = PromptMessage("assistant", (parts[-1].text,), echo=parts[-1].echo)
            request = replace(request, messages=(*request.messages, so_far))
            parts.append(super().complete(request, settings, on_text, stream, make))
        last = replace(parts[-1], finish_reason="length", echo={}) if parts[-1].finish_reason == "paused" else parts[-1]
        sources = {url: title for part in parts for url, title in part.extra.get("sources", {}).items()}
        return replace(
            last,
            text="".join(part.text for part in parts),
            input_tokens=sum(part.input_tokens for part in parts),
            output_tokens=sum(part.output_tokens for part in parts),
            extra=last.extra | ({"sources": sources} if sources else {}),
        )

    def _options(self, request: Request, settings: Settings, adjustments: Adjustments) -> dict[str, Any]:
        options = super()._options(request, settings, adjustments)
        if "cache_control" not in self.chat.model_kwargs:
            options.setdefault("cache_control", {"type": "ephemeral"})
        thinking = getattr(self.chat, "thinking", None) or options.get("thinking") or {}
        if request.max_tokens and "max_tokens" in options:  # The limit includes the thinking.
            options["max_tokens"] += thinking.get("budget_tokens", 0)
        if "drop_stale_thinking" in adjustments and "no_thinking_blocks" not in adjustments:
            binding = {"type": "adaptive"} | thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            # As a plain argument, it would lose to the chat model's own `thinking`.
            options["extra_body"] = options.get("extra_body", {}) | {"thinking": binding}
            options["betas"] = [*(options.get("betas") or getattr(self.chat, "betas", None) or ()), _BINDING_BETA]
        return options

    def _effort_options(self, effort: str, adjustments: Adjustments) -> dict[str, Any]:
        levels = _levels(self)
        level = {"output_config": {"effort": nearest_effort(effort, levels)}} if levels else {}
        if "no_thinking_type" in adjustments:  # The newest models always think, and `off` is their lowest level.
            return level
        if effort == "off":
            return {"thinking": {"type": "disabled"}}
        limit = getattr(self.chat, "max_tokens", None) or self.chat.max_output_tokens  # Vertex has the second name.
        budget = min(_THINKING_TOKENS.get(effort, _MOST_THINKING_TOKENS), limit - 1)
        # Adaptive thinking came with the level `max`. Thinking of either kind takes no temperature.
        adaptive = "max" in levels or levels is _LEVELS_IF_UNKNOWN
        thinking = {"type": "adaptive"} if adaptive else {"type": "enabled", "budget_tokens": budget}
        return level | {"thinking": thinking, "temperature": None}

    def _learn(self, adjustments: Adjustments) -> None:
        """If the blocks had to be removed after all, asking the server to drop them did not work."""
        failed = {"drop_stale_thinking": False} if "no_thinking_blocks" in adjustments else {}
        super()._learn({**adjustments, **failed})


class GeminiModel(Model):
    def _effort_options(self, effort: str, adjustments: Adjustments) -> dict[str, Any]:
        if levels := _levels(self):
            return {"thinking_level": nearest_effort(effort, levels)}
        return {"thinking_budget": _THINKING_TOKENS.get(effort, _MOST_THINKING_TOKENS)}

    def _body(self, chat: Any, options: dict[str, Any]) -> dict[str, Any]:
        config = chat._prepare_request([HumanMessage(".")], **options)["config"]
        return dict(config.model_dump(mode="json", exclude_none=True, exclude={"http_options", "tools"}))


def _levels(model: Model) -> Collection[str]:
    """A model with no profile is taken for a new one."""
    return model.profile.get("reasoning_effort_levels") or (() if model.profile else _LEVELS_IF_UNKNOWN)
