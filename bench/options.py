"""What the command line says to every benchmark."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("BUILD", "build"))


@dataclass(frozen=True)
class Options:
    processor: str
    rows: int | None
    spreads: list[float]
