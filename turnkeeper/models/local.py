"""`local` and `local/HUB_ID_OR_FOLDER`: a model that runs in this process, through mistral.rs."""

import hashlib
import io
import json
import logging
import os
import shutil
import tempfile
import threading
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from platformdirs import user_cache_path
from pydantic import PrivateAttr

from turnkeeper.common.text import one_line
from turnkeeper.errors import ModelError, missing_extra
from turnkeeper.exchange import TOP_LOGPROBS, Request
from turnkeeper.models.base import LOCAL_CONTEXT, Adjustments, Model, OnStage, Traits, reply_room
from turnkeeper.models.failures import Failure, refused
from turnkeeper.settings import Settings

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# At four bits the default model misplaces facts that it gets right at eight.
_QUANTIZATION = "Q8_0"
_COMPLETE = "complete"
_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
# Left free, the model spends a third of its tokens on line breaks and indents. With no space after a key's colon,
# it writes another JSON object inside its reply.
_ON_ONE_LINE = {"x-guidance": {"whitespace_flexible": False, "key_separator": ": "}}

log = logging.getLogger(__name__)


class ChatLocal(BaseChatModel):
    """A call takes `max_tokens`, `temperature`, `thinking`, `logprobs`, and a JSON Schema as `format`."""

    source: str = DEFAULT_MODEL
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)
    _runner: Any = None

    @property
    def _llm_type(self) -> str:
        return "mistralrs"

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **options: Any,
    ) -> ChatResult:
        self.load()
        from mistralrs import ChatCompletionRequest

        schema, logprobs = options.get("format"), options.get("logprobs", False)
        asked = ChatCompletionRequest(
            model="default",
            messages=[{"role": _ROLES[message.type], "content": str(message.text)} for message in messages],
            max_tokens=options.get("max_tokens"),
            temperature=options.get("temperature", 0),
            stop_seqs=stop,
            grammar=json.dumps(schema | _ON_ONE_LINE) if schema else None,
            grammar_type="json_schema" if schema else None,
            logprobs=logprobs,
            top_logprobs=TOP_LOGPROBS if logprobs else None,
            enable_thinking=options.get("thinking", False),
            stream=True,
        )
        text: list[str] = []
        tokens: list[dict[str, Any]] = []
        finish, usage = "stop", None
        for chunk in self._runner.send_chat_completion_request(asked):
            text.append(chunk.choices[0].delta.content or "")
            finish, usage = chunk.choices[0].finish_reason or finish, chunk.usage or usage
            if logprobs and (odds := chunk.choices[0].logprobs):
                rivals = [{"token": each.bytes or "", "logprob": each.logprob} for each in odds.top_logprobs]
                tokens.append({"token": odds.token, "logprob": odds.logprob, "top_logprobs": rivals})
            if run_manager:
                run_manager.on_llm_new_token(text[-1])
        message = AIMessage("".join(text), response_metadata={"finish_reason": finish, "logprobs": {"content": tokens}})
        if usage:
            read, written = usage.prompt_tokens, usage.completion_tokens
            message.usage_metadata = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        return ChatResult(generations=[ChatGeneration(message=message)])

    def load(self, on_stage: OnStage | None = None) -> None:
        """`on_stage` is told what takes the time. Without it, only the first run's long waits are logged."""
        with self._lock:
            if self._runner is not None:
                return
            os.environ.setdefault("RUST_LOG", "off")  # The engine logs to stdout, where replies go.
            try:
                import mistralrs  # noqa: F401
            except ImportError:
                raise missing_extra("A local model", "local") from None
            try:
                folder = _weights(self.source, on_stage)
                config = json.loads((folder / "config.json").read_bytes())
                self.profile = {"max_input_tokens": config.get("max_position_embeddings", LOCAL_CONTEXT)}
                self._runner = _quantized(folder, on_stage)
            except Exception as error:
                raise ModelError(
                    f"Cannot load {self.source} ({one_line(str(error), 200)}). "
                    "Check the name and the network, or give a folder of safetensors as local/FOLDER."
                ) from error


class LocalModel(Model):
    has_list_price = False
    timed_from_first_token = True
    _needs_timeout = False
    _takes_schema = True
    _REFUSALS: ClassVar[dict[str, str]] = {}

    def __init__(self, source: str) -> None:
        super().__init__(ChatLocal(source=source or DEFAULT_MODEL), f"local/{source}" if source else "local")

    def load(self, on_stage: OnStage | None = None) -> None:
        self.chat.load(on_stage)

    def traits(self, settings: Settings) -> Traits:
        self.load()
        context = min(settings.context_tokens or LOCAL_CONTEXT, self.profile["max_input_tokens"])
        return Traits(context, reply_room(settings, context), takes_tools=False, guidance="always", takes_images=False)

    def _sendable(self, request: Request, settings: Settings, adjustments: Adjustments) -> Request:
        return replace(super()._sendable(request, settings, adjustments), tools=())

    def _options(self, request: Request, settings: Settings, adjustments: Adjustments) -> dict[str, Any]:
        return {
            "max_tokens": request.max_tokens or self.traits(settings).reply_tokens,
            "temperature": settings.temperature or 0,
            "stop": list(request.stop) or None,
            "format": request.schema,
            "logprobs": request.logprobs,
            "thinking": settings.reasoning not in (None, "off"),
        }

    def _explain(self, failure: Failure, settings: Settings) -> ModelError:
        """The engine raises ValueError for what a server would refuse."""
        return refused(self.name, 400, failure.detail)


def _quantized(folder: Path, on_stage: OnStage | None) -> Any:
    """Quantizing is slow, so its result is kept for the next process."""
    import mistralrs

    engine: Any = mistralrs  # Its stubs do not let a `Which.Plain` be a `Which`.
    files = [(file.name, file.stat().st_size, file.stat().st_mtime) for file in sorted(folder.glob("*.safetensors"))]
    source = repr((folder, files, _QUANTIZATION, version("mistralrs")))
    cache = user_cache_path("turnkeeper") / hashlib.sha256(source.encode()).hexdigest()[:16]
    # Each process writes a folder of its own and marks it last, so none reads one that is half written.
    for mark in cache.glob(f"*/{_COMPLETE}"):
        if kept := sorted(mark.parent.glob("*.uqff")):
            if on_stage:
                on_stage("Loading the model")
            return engine.Runner(engine.Which.Plain(str(folder), from_uqff=[str(part) for part in kept]))
    (on_stage or log.warning)("Quantizing the model, which takes a few minutes the first time")
    cache.mkdir(parents=True, exist_ok=True)
    own = Path(tempfile.mkdtemp(dir=cache))
    try:
        runner = engine.Runner(
            engine.Which.Plain(str(folder), write_uqff=str(own / "model.uqff")), in_situ_quant=_QUANTIZATION
        )
    except BaseException:
        shutil.rmtree(own, ignore_errors=True)
        raise
    (own / _COMPLETE).touch()
    return runner


def _weights(source: str, on_stage: OnStage | None) -> Path:
    from huggingface_hub import snapshot_download
    from tqdm.asyncio import tqdm

    if (folder := Path(source).expanduser()).is_dir():
        return folder.resolve()
    announced = threading.Event()

    class Progress(tqdm):  # type: ignore[type-arg]
        """In place of the hub's own bars: it draws several at once, and even when nothing is downloaded."""

        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            options.update(file=io.StringIO(), disable=False)
            super().__init__(*args, **options)

        def display(self, *_: Any, **__: Any) -> None:
            if self.unit != "B" or not self.total or not 0 < self.n < self.total:
                return
            if on_stage:
                on_stage(f"Downloading the model: {self.n / 1e9:.1f} of {self.total / 1e9:.1f} GB")
            elif not announced.is_set():
                announced.set()
                log.warning("Downloading %s, which takes some minutes the first time", source)

    wanted = ["*.json", "*.safetensors", "*.jinja", "merges.txt", "tokenizer.model"]
    return Path(snapshot_download(source, allow_patterns=wanted, ignore_patterns=["*/*"], tqdm_class=Progress))
