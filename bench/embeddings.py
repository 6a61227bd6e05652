"""Real sentence embeddings: all-MiniLM-L6-v2 over the docstrings of this Python and its packages.

The model comes from the Hugging Face hub, and the result is kept in the user's cache folder.
"""

from __future__ import annotations

import os
import random
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.database import Floats

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 64
SENTENCE = re.compile(r"(?<![^.?!\s])[A-Z][a-z]*(?:,? [\w'()-]+){5,40}[.?!](?=\s|$)")
DOCSTRING = re.compile(r'^ *r?"""(.*?)"""', re.DOTALL | re.MULTILINE)


def docstrings(path: Path) -> Iterator[str]:
    for text in DOCSTRING.findall(path.read_text(errors="replace")):
        yield " ".join(text.split())


def sentences(count: int) -> list[str]:
    """Distinct ones, in a random order."""
    found: set[str] = set()
    for folder in {sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")}:
        for path in Path(folder).rglob("*.py"):
            for text in docstrings(path):
                found.update(SENTENCE.findall(text))
    if len(found) < count:
        raise RuntimeError(f"this Python's docstrings have {len(found)} sentences, not {count}")
    return random.Random(1).sample(sorted(found), count)


def embed(texts: list[str]) -> Floats:
    """The mean of each text's token vectors, at length 1."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    rules = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    rules.padding = None
    tokenizer = rules.compile()
    tokens = [list(tokenizer.encode(text).ids) for text in texts]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    vectors = np.empty((len(texts), 384), np.float32)
    by_length = np.argsort([len(ids) for ids in tokens])
    for first in range(0, len(texts), BATCH):
        batch = by_length[first : first + BATCH]
        ids = np.zeros((len(batch), len(tokens[batch[-1]])), np.int64)
        for row, i in enumerate(batch):
            ids[row, : len(tokens[i])] = tokens[i]
        mask = (ids != 0).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (model.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
        vectors[batch] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return vectors


def sentence_embeddings(count: int) -> Floats:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    path = cache / "quarry" / f"sentences-{count}.npy"
    if not path.exists():
        vectors = embed(sentences(count))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, vectors)
    loaded: Floats = np.load(path)
    return loaded
