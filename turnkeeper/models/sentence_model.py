"""A sentence model that runs in this process, from a folder or from Hugging Face."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache
from langchain_core.embeddings import Embeddings
from tokenizers import Tokenizer, Truncation

from turnkeeper.models.bert import Array, Bert, is_plain_bert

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
        if is_plain_bert(config):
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
