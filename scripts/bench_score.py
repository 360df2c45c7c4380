#!/usr/bin/env python3
"""Times `coord score` beside the reference scoring packages, and measures how it scales.

The peer's time is the reading and computing that it reports, without Python's start or its imports. Ours is the
whole process. The exit status is 1 if the two disagree on a score or a target is missed.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench_support import Run, run

# These releases of NumPy, pandas and SciPy need Python 3.9 to 3.11.
PEER_PACKAGES = [
    "psds_eval==0.5.3",
    "sed_scores_eval==0.0.4",
    "numpy==1.26.4",
    "pandas==1.5.3",
    "scipy==1.11.4",
    "safetensors",
]
TOLERANCE = 1e-9
MIN_SPEED_UP = 30
MAX_BOOTSTRAP_COST = 10
MAX_GROWTH = 12


@dataclass(frozen=True)
class DataSet:
    """A ground truth, its durations, and a system's output."""

    truth: Path
    durations: Path
    kind: str  # "scores" or "detections"
    output: Path

    @staticmethod
    def create(folder: Path, kind: str) -> DataSet:
        (folder / kind).mkdir(parents=True)
        return DataSet(folder / "truth.tsv", folder / "durations.tsv", kind, folder / kind)

    def reference_options(self) -> list[str | Path]:
        return ["--truth", self.truth, "--durations", self.durations]

    def options(self) -> list[str | Path]:
        return [*self.reference_options(), f"--{self.kind}", self.output]


def median_run(runs: list[Run]) -> Run:
    seconds = statistics.median(each.seconds for each in runs)
    return Run(runs[0].printed, seconds, max(each.peak_mib for each in runs))


def peer_python() -> Path:
    """An interpreter with the peer's packages, which are installed on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sedcoord"
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    venv = cache / "score-peer"
    subprocess.run([Path(__file__).with_name("venv"), venv, *PEER_PACKAGES], check=True)
    return venv / "bin" / "python"


def rows(table: Path) -> Iterator[dict[str, str]]:
    header, *lines = table.read_text().splitlines()
    return (dict(zip(header.split("\t"), line.split("\t"))) for line in lines)


def repeat_clips(data: DataSet, times: int, folder: Path) -> DataSet:
    """The same clips, several times over under new names."""
    bigger = DataSet.create(folder, data.kind)
    tables = [(data.truth, bigger.truth), (data.durations, bigger.durations)]
    for table in data.output.iterdir():
        if data.kind == "detections":
            tables.append((table, bigger.output / table.name))
        else:
            for copy in range(times):
                shutil.copyfile(table, bigger.output / f"{copy}{table.name}")
    for source, target in tables:
        with target.open("w") as file:
            print(*next(rows(source)), sep="\t", file=file)
            for copy in range(times):
                for row in rows(source):
                    print(
                        *(row | {"filename": f"{copy}{row['filename']}"}).values(),
                        sep="\t",
                        file=file,
                    )
    return bigger


def one_recording(data: DataSet, hours: int, folder: Path) -> DataSet:
    """The clips' scores and annotations end to end, round and round, as a single recording."""
    joined = DataSet.create(folder, "scores")
    events: dict[str, list[dict[str, str]]] = {}
    for row in rows(data.truth):
        if row["event_label"]:
            events.setdefault(Path(row["filename"]).stem, []).append(row)
    tables, start, count = sorted(data.output.iterdir()), 0.0, 0
    with (
        (joined.output / "long.tsv").open("w") as scores,
        joined.truth.open("w") as truth,
    ):
        print(*next(rows(tables[0])), sep="\t", file=scores)
        print("filename", "onset", "offset", "event_label", sep="\t", file=truth)
        while start < 3600 * hours:
            table, end = tables[count % len(tables)], start
            for row in events.get(table.stem, []):
                onset, offset = (f"{start + float(row[time]):.3f}" for time in ("onset", "offset"))
                print("long.wav", onset, offset, row["event_label"], sep="\t", file=truth)
            for line in table.read_text().splitlines()[1:]:
                _, offset, values = line.split("\t", 2)
                previous, end = end, round(start + float(offset), 3)
                print(previous, end, values, sep="\t", file=scores)
            start, count = end, count + 1
    joined.durations.write_text(f"filename\tduration\nlong.wav\t{start}\n")
    return joined


class Benchmark:
    """Prints a line for each measurement, and remembers whether all met their targets."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.coord: Path = args.coord
        self.peer: list[str | Path] = [peer_python(), args.peer]
        self.runs: int = args.runs
        self.peer_runs: int = args.peer_runs
        self.passed = True

    def ours(self, *option_lists: list[str | Path]) -> list[Run]:
        """Runs the commands by turns, so that a change in the machine's load reaches all alike."""
        rounds = [
            [run([self.coord, "score", "--json", *options]) for options in option_lists]
            for _ in range(1 + self.runs)
        ]
        return [median_run(list(runs)) for runs in zip(*rounds[1:])]

    def report(self, name: str, figures: str, met: bool) -> None:
        self.passed &= met
        print(f"{name:<38}{figures}{'' if met else '  MISSED'}", flush=True)

    def beside_peer(self, name: str, data: DataSet, *options: str) -> None:
        command = [
            *self.peer,
            data.kind,
            data.output,
            *data.reference_options(),
            *options,
        ]
        peers = [run(command).report for _ in range(self.peer_runs)]
        peer_seconds = statistics.median(peer["read_s"] + peer["compute_s"] for peer in peers)
        [ours] = self.ours([*data.options(), *options])
        suffix = "_op" if data.kind == "detections" else ""
        gap = max(abs(ours.report[psds + suffix] - peers[0][psds]) for psds in ("psds1", "psds2"))
        speed_up = peer_seconds / ours.seconds
        figures = f"{ours.seconds:.3f} s, peer {peer_seconds:.2f} s: {speed_up:.0f}x; scores within {gap:.0e}"
        self.report(name, figures, speed_up >= MIN_SPEED_UP and gap <= TOLERANCE)

    def bootstrap(self, name: str, data: DataSet) -> None:
        plain, resampled = self.ours(data.options(), [*data.options(), "--bootstrap", "100"])
        cost = resampled.seconds / plain.seconds
        figures = f"{resampled.seconds:.3f} s against {plain.seconds:.3f} s: {cost:.1f}x"
        self.report(name, figures, cost < MAX_BOOTSTRAP_COST)

    def growth(self, name: str, small_data: DataSet, large_data: DataSet) -> None:
        small, large = self.ours(small_data.options(), large_data.options())
        time, memory = large.seconds / small.seconds, large.peak_mib / small.peak_mib
        figures = (
            f"{large.seconds:.3f} s against {small.seconds:.3f} s: {time:.1f}x; "
            f"{large.peak_mib:.0f} MiB against {small.peak_mib:.0f} MiB: {memory:.1f}x"
        )
        self.report(name, figures, max(time, memory) <= MAX_GROWTH)


def main() -> None:
    release = Path(__file__).resolve().parent.parent / "target" / "release"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="score.py, which calls and times the reference packages")
    parser.add_argument("--data", type=Path, help="default: ../golden/metrics/validation from the peer")
    parser.add_argument("--coord", type=Path, default=release / "coord")
    parser.add_argument("--runs", type=int, default=5, help="timed runs of coord, after one warm-up")
    parser.add_argument("--peer-runs", type=int, default=3)
    parser.add_argument("--only", choices=["speed", "scaling"])
    args = parser.parse_args()
    source: Path = args.data or args.peer.resolve().parent.parent / "golden" / "metrics" / "validation"

    bench = Benchmark(args)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        truth, durations = source / "ground_truth.tsv", source / "durations.tsv"
        scores = DataSet(truth, durations, "scores", folder / "scores")
        detections = DataSet(truth, durations, "detections", folder / "operating_points")
        run([*bench.peer, "unpack", source / "scores.safetensors.gz", scores.output])
        with tarfile.open(source / "operating_points.tar.gz") as archive:
            archive.extractall(folder, filter="data")

        if args.only != "scaling":
            bench.beside_peer("Score tables", scores)
            bench.beside_peer("Score tables, median 7", scores, "--median", "7")
            bench.beside_peer("Detection files", detections)
            bench.bootstrap("100 bootstrap samples, scores", scores)
            bench.bootstrap("100 bootstrap samples, detections", detections)
        if args.only != "speed":
            for data in (scores, detections):
                bigger = repeat_clips(data, 10, folder / f"more-{data.kind}")
                bench.growth(f"Ten times the clips, {data.kind}", data, bigger)
            hour, ten_hours = (one_recording(scores, hours, folder / f"{hours}h") for hours in (1, 10))
            bench.growth("Ten hours against the clips", scores, ten_hours)
            bench.growth("Ten hours against one", hour, ten_hours)
    sys.exit(0 if bench.passed else 1)


if __name__ == "__main__":
    main()
