"""A sentence model that runs in this process, from a folder or from Hugging Face."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer, Truncation

Array = NDArray[np.float32]
_WORDS = "embeddings.word_embeddings.weight"
_ONNX = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_LONGEST_INPUT = 256
_MOST_FOREIGN = 0.3


class SentenceModel(Embeddings):
    """A text's vector is the mean of its tokens' vectors."""

    def __init__(self, source: str, english_only: bool) -> None:
        tokenizer = Tokenizer.from_file(_file(source, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_LONGEST_INPUT)
        self._tokenizer = tokenizer.compile()
        self._english_only = english_only
        self._encode = _encoder(source)

    def embed_query(self, text: str) -> list[float]:
        """Empty for a script that the model cannot read: all such texts would seem alike."""
        letters = [character for character in text if character.isalpha()]
        if self._english_only and sum(not letter.isascii() for letter in letters) > _MOST_FOREIGN * len(letters):
            return []
        vector: list[float] = self._encode(list(self._tokenizer.encode(text).ids)).mean(axis=0).tolist()
        return vector

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        # In a batch, a quantized model's vector for one text depends on the others.
        return [self.embed_query(text) for text in texts]


def _encoder(source: str) -> Callable[[list[int]], Array]:
    weights = _file(source, *_ONNX, "model.safetensors")
    if weights.endswith(".safetensors"):
        config = json.loads(Path(_file(source, "config.json")).read_bytes())
        if _is_plain_bert(config):
            return Bert(weights, config)
    return _onnx(_file(source, *_ONNX))


def _onnx(weights: str) -> Callable[[list[int]], Array]:
    # Its telemetry reports to Microsoft, from a thread that a forked child would wait for at its exit.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    # A local chat model needs the other cores, and a pool of threads does not survive a fork.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def encode(tokens: list[int]) -> Array:
        ids = np.array([tokens], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states: Array = session.run(None, {each.name: given[each.name] for each in session.get_inputs()})[0][0]
        return states

    return encode


def _file(source: str, *names: str) -> str:
    """The first of these files that a folder or a Hugging Face repository has."""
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


def _is_plain_bert(config: dict[str, Any]) -> bool:
    kind = config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type", "absolute")
    return kind == ("bert", "gelu", "absolute")


class Bert:
    """BERT's encoder in NumPy, for weights that come as safetensors and would otherwise need PyTorch."""

    def __init__(self, weights: str, config: dict[str, Any]) -> None:
        self._config = config
        file: Any = safe_open(weights, "numpy")
        names = set(file.keys()) - {_WORDS}
        self._weights: dict[str, Array] = {name: file.get_tensor(name).astype(np.float32) for name in names}
        # Most of a multilingual model is its vocabulary, so that stays on disk.
        self._words = file.get_slice(_WORDS)

    def __call__(self, tokens: list[int]) -> Array:
        """A vector for each token."""
        states = np.concatenate([self._words[token : token + 1] for token in tokens]).astype(np.float32)
        states += self._weights["embeddings.position_embeddings.weight"][: len(tokens)]
        states += self._weights["embeddings.token_type_embeddings.weight"][0]
        states = self._norm(states, "embeddings")
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            attended = self._dense(self._attend(states, f"{layer}.attention.self"), f"{layer}.attention.output.dense")
            states = self._norm(states + attended, f"{layer}.attention.output")
            inner = _gelu(self._dense(states, f"{layer}.intermediate.dense"))
            states = self._norm(states + self._dense(inner, f"{layer}.output.dense"), f"{layer}.output")
        return states

    def _attend(self, states: Array, name: str) -> Array:
        by_head = (len(states), self._config["num_attention_heads"], -1)
        query, key, value = (
            self._dense(states, f"{name}.{part}").reshape(by_head).swapaxes(0, 1) for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed: Array = shares / shares.sum(axis=-1, keepdims=True) @ value
        return mixed.swapaxes(0, 1).reshape(states.shape)

    def _dense(self, states: Array, name: str) -> Array:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, states: Array, name: str) -> Array:
        spread = np.sqrt(states.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        scaled: Array = (states - states.mean(axis=-1, keepdims=True)) / spread
        return scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]


def _gelu(x: Array) -> Array:
    """The usual approximation by tanh, since NumPy has no erf."""
    result: Array = 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))
    return result
