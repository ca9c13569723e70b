"""From `local` or `provider/name` to something that turns texts into vectors."""

import importlib.util
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from turnkeeper.common.threads import after_fork
from turnkeeper.errors import ConfigError, missing_extra
from turnkeeper.settings import Settings

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_LOCAL_NAMES = {"": DEFAULT_MODEL, "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"}
_LOCAL_NEEDS = ("numpy", "onnxruntime", "safetensors", "tokenizers", "huggingface_hub")
_TIMEOUT_SECONDS = 30


class Embedder:
    """Checks its name at once, and loads the model at first use."""

    def __init__(self, spec: str, settings: Settings) -> None:
        provider, _, self._model = spec.partition("/")
        self._provider = provider.lower()
        if not provider or ":" in provider or not (self._model or self._provider == "local"):
            raise ConfigError(
                f'AGENT_EMBEDDINGS is "{spec}". Write local, local/multilingual, ollama/NAME or provider/name.'
            )
        needed = _LOCAL_NEEDS if self._provider == "local" else ("numpy",)
        if not all(map(importlib.util.find_spec, needed)):
            raise missing_extra("AGENT_EMBEDDINGS", "embeddings")
        if self._provider == "local":
            self._model = _LOCAL_NAMES.get(self._model, self._model)
        self.name = f"{self._provider}/{self._model}"
        self._settings = settings
        self._lock = threading.Lock()
        self._loaded: Embeddings | None = None
        after_fork(self, Embedder._unload)

    def query(self, text: str) -> list[float]:
        return self._client().embed_query(text)

    def documents(self, texts: list[str]) -> list[list[float]]:
        return self._client().embed_documents(texts)

    def _unload(self) -> None:
        self._lock, self._loaded = threading.Lock(), None

    def _client(self) -> "Embeddings":
        with self._lock:
            if self._loaded is None:
                load = _PROVIDERS.get(self._provider)
                self._loaded = load(self._model, self._settings) if load else _other(self.name, self._settings)
            return self._loaded


def _local(name: str, settings: Settings) -> "Embeddings":
    from turnkeeper.models.sentence_model import SentenceModel

    return SentenceModel(name, english_only=name == DEFAULT_MODEL)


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


_PROVIDERS: dict[str, Callable[[str, Settings], "Embeddings"]] = {
    "local": _local,
    "ollama": _ollama,
    "openai": _openai,
}
