"""A GPU that another process has filled, and one whose context is broken."""

import ctypes
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from harness import ROOT, eventually, gpu_only

pytestmark = gpu_only
MB = 1 << 20


@contextmanager
def gpu_filled(leaving):
    """By this process, which is not the engine."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context, block = ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    try:
        for size in (4096 * MB, 64 * MB, 2 * MB):
            while True:
                assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
                if free.value < leaving + size:
                    break
                if cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size)) != 0:
                    break
        yield
    finally:
        cuda.cuCtxDestroy_v2(context)


@pytest.fixture
def cluster(new_cluster):
    cluster = new_cluster()
    cluster.configure(**{"quarry.gpus": "0"})
    return cluster


def gpu_row(db):
    return db.value("SELECT to_jsonb(d) FROM quarry.devices d WHERE processor = 'gpu'")


def test_a_gpu_that_was_full_at_the_start_leaves_the_work_to_the_cpu(cluster):
    with gpu_filled(leaving=40 * MB):
        db = cluster.start().session()
        db.run("SET quarry.processor = auto")
        db.make("docs", 20_000, 300)
        db.assert_exact("docs", db.vector(1, 300))
        assert db.last_job()["processor"] == "cpu"
        assert not gpu_row(db)["usable"]
        assert "memory" in gpu_row(db)["reason"]
        db.run("SET quarry.processor = gpu")
        with pytest.raises(psycopg.Error, match=r"(?s)no GPU is usable.*memory"):
            db.knn("docs", db.vector(1, 300))


def test_a_gpu_that_fills_later_caches_less_until_it_has_room(cluster):
    db = cluster.start().session()
    db.make("small", 1000, 1000)
    db.assert_exact("small", db.vector(1, 1000))
    db.run("SELECT quarry.evict('small_index')")
    db.make("docs", 90_000, 1000)
    query = db.vector(1, 1000)
    expected = db.sorted("docs", query)
    with gpu_filled(leaving=8 * MB):
        assert db.knn("docs", query) == db.knn("docs", query) == expected
        assert db.last_job()["processor"] == "gpu"
        assert db.last_job()["tiles_streamed"] > 0
        assert db.cached("docs_index")["device_bytes"] < 90_000 * 1000
    eventually(lambda: db.knn("docs", query) == expected and db.last_job()["tiles_streamed"] == 0)


def test_a_sticky_error_restarts_the_engine_and_fails_no_query(cluster, monkeypatch):
    library = ROOT / "sticky_error.so"
    source = Path(__file__).with_name("sticky_error.cpp")
    subprocess.run(["g++", "-shared", "-fPIC", source, "-o", library], check=True)
    library.chmod(0o755)
    monkeypatch.setenv("CUDA_INJECTION64_PATH", str(library))
    db = cluster.start().session()
    db.make("docs", 5000, 50)
    db.assert_exact("docs", db.vector(1, 50))
    engine = cluster.engine

    (cluster.folder / "break-gpu").touch()
    injected = eventually(lambda: re.search(r"CUDA error (\d+)", cluster.log.read_text()), 10)
    assert 700 <= int(injected[1]) <= 719
    db.assert_exact("docs", db.vector(2, 50))
    assert db.last_job()["processor"] == "gpu"
    assert cluster.engine != engine
    assert "quarry-engine: could not" in cluster.log.read_text()
