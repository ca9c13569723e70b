"""BERT's encoder in NumPy, for a model whose weights come as safetensors and would otherwise need PyTorch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Array = NDArray[np.float32]
_WORDS = "embeddings.word_embeddings.weight"


def is_plain_bert(config: dict[str, Any]) -> bool:
    kind = config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type", "absolute")
    return kind == ("bert", "gelu", "absolute")


class Bert:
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
