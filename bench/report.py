"""Timing, and the table that a benchmark prints."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")


@dataclass(frozen=True)
class Timing:
    milliseconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)

    def __str__(self) -> str:
        ordered = sorted(self.milliseconds)
        if len(ordered) == 1:
            return f"{self.median:10.2f} ms  (one run)"
        skip = len(ordered) // 10
        spread = f"{ordered[skip]:.2f} to {ordered[-1 - skip]:.2f}"
        return f"{self.median:10.2f} ms  ({spread}, {len(ordered)} runs)"


def measure(
    work: Callable[[Input], Output],
    inputs: Iterable[Input],
    check: Callable[[Input, Output], None] | None = None,
) -> Timing:
    """Times each call by the wall clock, and checks all the answers afterwards."""
    times, answers = [], []
    for item in inputs:
        start = time.perf_counter()
        answer = work(item)
        times.append((time.perf_counter() - start) * 1000)
        answers.append((item, answer))
    if check:
        for item, answer in answers:
            check(item, answer)
    return Timing(times)


def show(label: str, timing: Timing, note: str = "") -> None:
    print(f"  {label:34}{timing}  {note}".rstrip(), flush=True)


def show_peer(label: str, peer: Timing, ours: Timing) -> None:
    show(label, peer, f"quarry is {peer.median / ours.median:.2f}x as fast")


def note(text: str) -> None:
    print(f"  {text}", flush=True)
