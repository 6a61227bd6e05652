"""Real sentence embeddings, by all-MiniLM-L6-v2.

The rows are WordNet's and GCIDE's definitions and Debian's package descriptions. The model comes
from the Hugging Face hub, and the results are kept in the user's cache folder.
"""

from __future__ import annotations

import gzip
import os
import random
import re
import subprocess
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from bench.database import Floats

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 64
ROWS = 200_000
QUERIES = 1000
SENTENCE = re.compile(r"(?<![^.?!\s])[A-Z][a-z]*(?:,? [\w'()-]+){5,40}[.?!](?=\s|$)")
DOCSTRING = re.compile(r'^ *r?"""(.*?)"""', re.DOTALL | re.MULTILINE)
NUMBERED_SENSE = re.compile(
    r"^ {3}\d+\. (?:\([^)]*\) )?([A-Z][^.{}\[\]\\]{20,200}\.)", re.MULTILINE
)


def synsets() -> Iterator[tuple[str, str]]:
    """Each one's first word, and its definition."""
    for path in sorted(Path("/usr/share/wordnet").glob("data.*")):
        for line in path.read_text(encoding="latin-1").splitlines():
            fields, _, gloss = line.partition(" | ")
            if gloss:
                yield fields.split()[4].replace("_", " "), gloss.partition('; "')[0].strip()


def corpus() -> list[str]:
    dictionary = gzip.decompress(Path("/usr/share/dictd/gcide.dict.dz").read_bytes())
    packages = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, check=True).stdout
    texts = [definition for _, definition in synsets()]
    texts += NUMBERED_SENSE.findall(dictionary.decode("latin-1"))
    texts += re.findall(r"^Description(?:-en)?: (.*)", packages.decode(), re.MULTILINE)
    return [" ".join(text.split()) for text in texts]


def keywords() -> list[str]:
    return [word.partition("(")[0] for word, _ in synsets()]


def docstring_sentences() -> list[str]:
    texts = (
        " ".join(text.split())
        for path in Path(sysconfig.get_path("stdlib")).rglob("*.py")
        for text in DOCSTRING.findall(path.read_text(errors="replace"))
    )
    return [sentence for text in texts for sentence in SENTENCE.findall(text)]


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


@cache
def embedded(source: Callable[[], list[str]], count: int) -> Floats:
    """Distinct texts of a source, in a random order."""
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    path = folder / "quarry" / f"{source.__name__}-{count}.npy"
    if not path.exists():
        vectors = embed(random.Random(1).sample(sorted(set(source())), count))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, vectors)
    loaded: Floats = np.load(path)
    return loaded


def real_rows() -> Floats:
    return embedded(corpus, ROWS + QUERIES)[:ROWS]


def real_queries() -> dict[str, Floats]:
    return {
        "held-out rows": embedded(corpus, ROWS + QUERIES)[ROWS:],
        "keywords": embedded(keywords, QUERIES),
        "another source": embedded(docstring_sentences, QUERIES),
    }
