"""What the benchmarks share."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any


@dataclass(frozen=True)
class Run:
    """What a command printed and cost."""

    printed: bytes
    seconds: float
    peak_mib: float

    @property
    def report(self) -> dict[str, Any]:
        """What it printed, as JSON."""
        report: dict[str, Any] = json.loads(self.printed)
        return report


def run(command: Sequence[object]) -> Run:
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as errors:
        start = perf_counter()
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors) as child:
            assert child.stdout is not None
            printed = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        seconds = perf_counter() - start
        if status != 0:
            errors.seek(0)
            raise SystemExit(f"{' '.join(words)} failed:\n{errors.read().decode(errors='replace')[-2000:]}")
    return Run(printed, seconds, usage.ru_maxrss / 1024)
