"""Exact cosine search by other programs. Each is given unit vectors, made before the clock runs."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np

from bench.database import CORES, Floats, Ids
from bench.report import measure


def pinned_bandwidth() -> float:
    """From pinned host memory to the GPU, in bytes per second."""
    import torch

    source = torch.ones(2**28, dtype=torch.uint8).pin_memory()
    target = source.cuda()
    timing = measure(lambda _: target.copy_(source), range(9))
    return 2**28 / timing.median * 1000


def prepare_faiss() -> None:
    """Its best settings, before it is imported: its thread pools would spin against each other."""
    os.environ.update(OMP_WAIT_POLICY="passive", KMP_BLOCKTIME="0", OPENBLAS_THREAD_TIMEOUT="4")
    # It brings an old OpenBLAS, which takes a processor that it does not know for a Pentium 4.
    flags = Path("/proc/cpuinfo").read_text().split()
    if "avx2" in flags:
        os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX" if "avx512vl" in flags else "Haswell")


class Peer(Protocol):
    name: str

    def search(self, queries: Floats, k: int) -> Ids:
        """The positions of each query's k nearest rows."""

    def read_bandwidth(self) -> float:
        """Of the memory that the data is in, in bytes per second."""


class Torch:
    name = "PyTorch fp32 matmul + topk"

    def __init__(self, vectors: Floats) -> None:
        import torch

        self._torch = torch
        self._data = torch.from_numpy(vectors).cuda()
        self._data /= self._data.norm(dim=1, keepdim=True)

    def search(self, queries: Floats, k: int) -> Ids:
        # As many queries at once as keep the product within 16 GB.
        parts = self._torch.from_numpy(queries).cuda().split(max(1, 2**32 // len(self._data)))
        found = [(part @ self._data.T).topk(k).indices for part in parts]
        return np.asarray(self._torch.cat(found).cpu())

    def read_bandwidth(self) -> float:
        timing = measure(lambda _: self._data.sum().item(), range(9))
        return float(self._data.nbytes / timing.median * 1000)


class Faiss:
    name = "FAISS IndexFlatIP"

    def __init__(self, vectors: Floats) -> None:
        prepare_faiss()
        import faiss

        self._vectors = vectors
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    def search(self, queries: Floats, k: int) -> Ids:
        return np.asarray(self._index.search(queries, k)[1])

    def read_bandwidth(self) -> float:
        parts = np.array_split(self._vectors.view(np.uint32), CORES)
        with ThreadPoolExecutor(len(parts)) as pool:
            timing = measure(lambda _: list(pool.map(np.max, parts)), range(9))
        return self._vectors.nbytes / timing.median * 1000
