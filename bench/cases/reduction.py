"""The strategies of the reduction object, from 1 kB to 1 GB on every core, and their plot."""

from __future__ import annotations

import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from bench.database import CORES, Database
from bench.options import BUILD, Options
from bench.report import note

WORKLOADS = {"counts": "single 32-bit counts", "runs": "runs of 32 float64 sums"}
CASES = ["sweep"]

# Millions of folds a second, by strategy and by the object's bytes.
Rates = dict[str, dict[int, float]]


def size_name(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {['B', 'kB', 'MB', 'GB'][power]}"


def parse(output: str) -> dict[str, Rates]:
    results: dict[str, Rates] = {workload: defaultdict(dict) for workload in WORKLOADS}
    for line in output.splitlines():
        workload, size, folds, strategy, _, *times = line.split()
        milliseconds = statistics.median(map(float, times))
        results[workload][strategy][int(size)] = int(folds) / milliseconds / 1000
    return results


def show_table(rates: Rates) -> None:
    note(f"{'':8}" + "".join(f"{name:>19}" for name in [*rates, "auto / best"]))
    for size, automatic in rates["auto"].items():
        best = max(by_size[size] for name, by_size in rates.items() if name != "auto")
        cells = "".join(f"{by_size[size]:19.0f}" for by_size in rates.values())
        note(f"{size_name(size):>8}{cells}{automatic / best:19.2f}")


def plot(results: dict[str, Rates], path: Path) -> None:
    import matplotlib.figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = matplotlib.figure.Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (workload, rates) in zip(
        figure.subplots(1, len(results), sharey=True), results.items(), strict=True
    ):
        for name, by_size in rates.items():
            style = {"color": "black", "linestyle": ":", "zorder": 3} if name == "auto" else {}
            axes.loglog(list(by_size), list(by_size.values()), label=name, **style)
        sizes = list(rates["auto"])[::2]
        axes.set_xticks(sizes, [size_name(size) for size in sizes])
        axes.minorticks_off()
        axes.grid(color="0.9")
        axes.set(title=WORKLOADS[workload], xlabel="size of the object")
    figure.axes[0].set_ylabel("millions of folds a second")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def run(db: Database, options: Options, names: list[str]) -> None:
    """The program checks each pass's total. Its memory limit is the engine's."""
    limit = db.value("SELECT limit_bytes FROM quarry.devices WHERE processor = 'cpu'")
    output = subprocess.check_output([BUILD / "reduction_bench", str(limit)], text=True)
    (BUILD / "reduction.txt").write_text(output)
    results = parse(output)
    for workload, rates in results.items():
        print(f"\nreduction: {WORKLOADS[workload]} on {CORES} cores, millions of folds a second")
        show_table(rates)
    plot(results, BUILD / "reduction.svg")
    note(f"The plot is {BUILD / 'reduction.svg'}, and every timing is in reduction.txt beside it.")
