"""Clocks for a call in this process and for a whole process."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from joblib import cpu_count


def seconds(
    work: Callable[..., object], *arguments: object, repeats: int = 1, **options: object
) -> float:
    """The median time of `work`, which returns host values and so waits for a GPU."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work(*arguments, **options)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


# Linux counts a parent's memory in its child's peak, so a small process stands between them.
WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def process(*arguments: object, repeats: int = 1) -> tuple[float, float]:
    """The median seconds and peak gigabytes of a new Python process."""
    command = [sys.executable, "-c", WATCHER, sys.executable, *map(str, arguments)]
    runs = [
        subprocess.check_output(command, stderr=subprocess.DEVNULL).split() for _ in range(repeats)
    ]
    elapsed, peak = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return elapsed, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def machine() -> str:
    return f"{cpu_count()} cores, {os.uname().machine}"
