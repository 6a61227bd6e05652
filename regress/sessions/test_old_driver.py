"""A host whose NVIDIA driver is older than the toolkit that compiled the kernels."""

import re
import subprocess
import time
from pathlib import Path

import psycopg
import pytest
from harness import ROOT, cpu_only, scaled

REASON = "SELECT reason FROM quarry.devices WHERE processor = 'gpu' AND NOT usable"


@pytest.mark.fault
@cpu_only
def test_an_old_driver_is_logged_once_and_the_cpu_does_the_work(new_cluster, monkeypatch):
    if not any(ROOT.glob("install/**/quarry-cuda.so")):
        pytest.skip("quarry was installed without its CUDA kernels")
    folder = ROOT / "old-driver"
    folder.mkdir()
    source = Path(__file__).with_name("old_driver.cpp")
    subprocess.run(["g++", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    for path in (folder, folder / "libcuda.so.1"):
        path.chmod(0o755)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    cluster = new_cluster().start()
    db = cluster.session()

    reason = db.value(REASON)
    assert re.fullmatch(
        r"the NVIDIA driver is too old: it supports CUDA 11\.4, and this build of quarry needs "
        r"CUDA (12 \(driver 525|13 \(driver 580) or later\)",
        reason,
    )
    db.run("SET quarry.processor = auto")
    db.make("docs", 5000, 50)
    db.assert_exact("docs", db.vector(1, 50))
    assert db.last_job()["processor"] == "cpu"
    db.run("SET quarry.processor = gpu")
    with pytest.raises(psycopg.Error, match=re.escape(reason)):
        db.knn("docs", db.vector(1, 50))

    # The engine looks for GPUs again every ten seconds.
    time.sleep(scaled(0, 11))
    assert cluster.session().value(REASON) == reason
    assert cluster.log.read_text().count(f"quarry-engine: no GPU is used, since {reason}") == 1
