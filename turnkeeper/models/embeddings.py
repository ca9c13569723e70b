"""From `local` or `provider/name` to something that turns texts into vectors."""

import importlib.util
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnkeeper.errors import ConfigError, missing_extra
from turnkeeper.settings import Settings

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_LONGEST_INPUT = 256
_MOST_FOREIGN = 0.3
_TIMEOUT_SECONDS = 30


class Embedder:
    """Checks its name at once, and loads the model at first use."""

    def __init__(self, spec: str, settings: Settings) -> None:
        provider, _, self._model = spec.partition("/")
        self._provider = provider.lower()
        if not provider or ":" in provider or not (self._model or self._provider == "local"):
            raise ConfigError(f'AGENT_EMBEDDINGS is "{spec}". Write local, ollama/NAME, openai/NAME or provider/name.')
        needed = ("numpy", "onnxruntime", "tokenizers", "huggingface_hub") if self._provider == "local" else ("numpy",)
        if not all(map(importlib.util.find_spec, needed)):
            raise missing_extra("AGENT_EMBEDDINGS", "embeddings")
        self._model = self._model or DEFAULT_MODEL
        self.name = f"{self._provider}/{self._model}"
        self._settings = settings
        self._lock = threading.Lock()
        self._loaded: Embeddings | _Onnx | None = None

    def query(self, text: str) -> list[float]:
        return self._client().embed_query(text)

    def documents(self, texts: list[str]) -> list[list[float]]:
        return self._client().embed_documents(texts)

    def _client(self) -> "Embeddings | _Onnx":
        with self._lock:
            if self._loaded is None:
                load = _PROVIDERS.get(self._provider)
                self._loaded = load(self._model, self._settings) if load else _other(self.name, self._settings)
            return self._loaded


class _Onnx:
    """A sentence model whose token vectors are averaged."""

    def __init__(self, source: str) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(_file(source, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_LONGEST_INPUT)
        self._tokenizer = tokenizer.compile()
        self._english_only = source == DEFAULT_MODEL
        options = onnxruntime.SessionOptions()
        # Waiting threads would spin, on cores that a local chat model needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(_file(source, *_WEIGHTS), options, ["CPUExecutionProvider"])

    def embed_query(self, text: str) -> list[float]:
        """Empty for a script that the model cannot read: all such texts would seem alike."""
        import numpy as np

        letters = [character for character in text if character.isalpha()]
        if self._english_only and sum(not letter.isascii() for letter in letters) > _MOST_FOREIGN * len(letters):
            return []
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {each.name: given[each.name] for each in self._session.get_inputs()})[0]
        vector: list[float] = states[0].mean(axis=0).tolist()
        return vector

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        # In a batch, a quantized model's vector for one text depends on the others.
        return [self.embed_query(text) for text in texts]


def _file(source: str, *names: str) -> str:
    """The first of these files that a folder or a Hugging Face repository has."""
    from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache

    folder = Path(source).expanduser()
    if folder.is_dir():
        found = next((str(folder / name) for name in names if (folder / name).is_file()), None)
    else:
        found = next((path for name in names if isinstance(path := try_to_load_from_cache(source, name), str)), None)
        if found is None:
            listed = list_repo_files(source)
            found = next((hf_hub_download(source, name) for name in names if name in listed), None)
    if found is None:
        raise FileNotFoundError(f"{source} has no {' or '.join(names)}")
    return found


def _ollama(name: str, settings: Settings) -> "Embeddings":
    from langchain_ollama import OllamaEmbeddings

    from turnkeeper.models.ollama import server_url

    key = settings.environment.get("OLLAMA_API_KEY", "").strip()
    options: dict[str, Any] = {
        "timeout": _timeout(settings),
        "headers": {"Authorization": f"Bearer {key}"} if key else {},
    }
    url = str(server_url(settings.environment.get("OLLAMA_HOST")))
    return OllamaEmbeddings(model=name, base_url=url, client_kwargs=options)


def _openai(name: str, settings: Settings) -> "Embeddings":
    from langchain_openai import OpenAIEmbeddings
    from pydantic import SecretStr

    url, key = settings.environment.get("OPENAI_BASE_URL"), settings.environment.get("OPENAI_API_KEY", "").strip()
    if not (url or key):
        raise ConfigError("OPENAI_API_KEY is not set")
    return OpenAIEmbeddings(
        model=name,
        base_url=url,
        api_key=SecretStr(key or "none"),
        timeout=_timeout(settings),
        max_retries=0,
        check_embedding_ctx_length=False,  # It would send token numbers, which compatible servers refuse.
    )


def _other(spec: str, settings: Settings) -> "Embeddings":
    from langchain.embeddings import init_embeddings

    for variable, value in settings.environment.items():
        os.environ.setdefault(variable, value)  # Integrations read their keys only from there, never from .env.
    provider, _, name = spec.partition("/")
    return init_embeddings(name, provider=provider)


def _timeout(settings: Settings) -> float:
    return min(settings.request_timeout, _TIMEOUT_SECONDS)


_PROVIDERS: dict[str, Callable[[str, Settings], "Embeddings | _Onnx"]] = {
    "local": lambda name, _: _Onnx(name),
    "ollama": _ollama,
    "openai": _openai,
}
