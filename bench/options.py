"""What the command line says to every benchmark."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    processor: str
    rows: int | None
    spreads: list[float]
