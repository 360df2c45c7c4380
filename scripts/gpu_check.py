"""Checks this bundle's binaries on the machine's GPU, or on its CPU if it has none, and prints one table.

Run it on an idle machine, with a Python that has PyTorch 2.11. Speeds are reported and never judged.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import re
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

# This file is the entry point of a zip archive, which is unpacked here.
SCRATCH = tempfile.TemporaryDirectory()
BUNDLE = Path(SCRATCH.name)
SHARED = BUNDLE / "shared"
PEER = SHARED / "peers/recipe.py"
TOTAL_SECONDS = 470
METERED_SECONDS = 8
POWER_TOLERANCE = 0.1
MOST_RANKS = 8
SWEEP = """
name = "check"
seeds = [SEED]
data.root = "sounds"
meter.seconds = 10
features = { clip_seconds = 2, n_fft = 512, n_mels = 32 }
model = { channels = [16, 32, 32], gru_hidden = 32, gru_layers = 1, dropout = 0.2 }
train = { epochs = 10, warmup_epochs = 1, steps_per_epoch = 30, batch = [8, 4, 4], lr = 5e-3, devices = RANKS }
"""

Json = dict[str, Any]


class Failed(Exception):
    """A check did not hold."""


class Skipped(Exception):
    """A check has nothing to work on here."""


def require(condition: bool, finding: str) -> str:
    """Returns the finding, or fails with it."""
    if not condition:
        raise Failed(finding)
    return finding


def library_path() -> str:
    """The binaries look for libtorch where it was when they were built, and then here."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        return os.environ.get("LD_LIBRARY_PATH", "")
    folder = Path(torch.origin).parent
    folders = [folder / "lib", *folder.parent.glob("nvidia/*/lib"), os.environ.get("LD_LIBRARY_PATH")]
    return ":".join(str(folder) for folder in folders if folder)


class Checks:
    """Each public method is a row of the table. It returns what it found, or raises."""

    def __init__(self, device: str) -> None:
        self.device, self.on_gpu = device, device == "cuda"
        self.state = str(BUNDLE / "state")
        self.deadline = time.monotonic() + TOTAL_SECONDS
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": library_path(),
            "SEDCOORD_CACHE": str(BUNDLE / "cache"),
            "SEDCOORD_TOKEN": secrets.token_hex(32),
            "SEDCOORD_TEST_DEVICE": device,
            "SEDCOORD_TEST_SHARED": str(SHARED),
        }
        # On a CPU only the bundle itself is under test, so its steps are few and small.
        self.batch, self.steps = ("12,12,24", 200) if self.on_gpu else ("1,1,1", 2)

    def _run(self, *command: str | Path | int, seconds: float = 150) -> str:
        words = [str(word) for word in command]
        limit = max(1.0, min(seconds, self.deadline - time.monotonic()))
        done = subprocess.run(words, env=self.environment, capture_output=True, text=True, timeout=limit)
        if done.returncode != 0:
            print(done.stdout[-6000:], done.stderr[-3000:], sep="\n", file=sys.stderr)
            raise Failed(f"{Path(words[0]).name} ended with status {done.returncode}; its output is above")
        return done.stdout

    def _tests(self, suite: str, *modules: str) -> str:
        ignored = ["--include-ignored"] if SHARED.exists() else []
        output = self._run(BUNDLE / f"{suite}-tests", *ignored, "--test-threads", 1, *modules)
        passed = re.search(r"ok\. ([1-9]\d*) passed", output)
        return require(passed is not None, f"{passed[1] if passed else 0} tests")

    def _bench(self, command: str, steps: int) -> Json:
        batch = ["--batch", self.batch] if command == "step" else []
        options = ["--device", self.device, "--steps", str(steps), "--json", *batch]
        report: Json = json.loads(self._run(BUNDLE / "coord-worker", "bench", command, *options))
        return report

    def _beside_peer(self, command: str, mode: str) -> str:
        ours = self._bench(command, self.steps)
        finding = f"{ours['step_ms']:.2f} ms ({ours['path']})"
        if not PEER.exists() or importlib.util.find_spec("torch") is None:
            raise Skipped(f"{finding}; the peer is not here")
        batch = ["--batch", self.batch] if command == "step" else []
        options = ["--mode", mode, "--device", self.device, "--steps", str(self.steps), *batch]
        peer = json.loads(self._run(sys.executable, PEER, command, *options, seconds=200).splitlines()[-1])
        memory = "peak_device_mb" if self.on_gpu else "peak_rss_mb"
        ratio = peer["median_ms"] / ours["step_ms"]
        return f"{ratio:.1f}x: {finding} against {peer['median_ms']:.2f}; {ours[memory]:.0f} MiB against {peer[memory]:.0f}"

    @contextmanager
    def _start(self, program: str, *arguments: str) -> Iterator[IO[str]]:
        pipes: Json = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen([BUNDLE / program, *arguments], env=self.environment, **pipes) as process:
            assert process.stdout is not None
            try:
                yield process.stdout
            finally:
                process.terminate()

    def _sweep_file(self, seed: int, ranks: int) -> Path:
        """The sweeps share a name and a state, so the network is metered once. A new seed trains it again."""
        self._run(BUNDLE / "coord", "synth", BUNDLE / "sounds", "--clip-seconds", 2, "--classes", 5)
        file = BUNDLE / "sweep.toml"
        file.write_text(SWEEP.replace("SEED", str(seed)).replace("RANKS", str(ranks)))
        return file

    def _run_sweep(self, file: Path, devices: str) -> str:
        options = ["--state", self.state, "--devices", devices, "--json"]
        return self._judge(self._run(BUNDLE / "coord", "run", file, *options))

    def _judge(self, results: str) -> str:
        job = json.loads(results)["jobs"][0]
        scores, energy, inference = job["tests"]["dev_test"]["student"], job["energy"], job["inference"]
        require(not (energy["disturbed"] or inference["disturbed"]), "another process is using the device")
        weighted = scores["psds2"] * inference["baseline_joules_per_clip"] / inference["joules_per_clip"]
        require(job["fallback"] is None, f"fell back to the plain path: {job['fallback']}")
        require((energy["source"] == "nvml") == self.on_gpu, f"energy is from {energy['source']}")
        require(abs(scores["ew_psds2"] - weighted) < 1e-9, "EW-PSDS does not follow from the joules")
        finding = f"PSDS 2 {scores['psds2']:.2f}, EW-PSDS 2 {weighted:.2f}, {energy['train_joules']:.0f} J"
        return require(scores["psds2"] > 0.3 and energy["train_joules"] > 0, finding)

    def _needs_gpu(self) -> None:
        if not self.on_gpu:
            raise Skipped("no GPU")

    def parity(self) -> str:
        """Features, network and three steps against the reference data."""
        if not SHARED.exists():
            raise Skipped("the bundle was made without the reference data")
        return self._tests("model", "golden::")

    def tuned_against_plain(self) -> str:
        """Every fused kernel, forward and backward, the dropout masks, clipping and decay."""
        return self._tests("model", "paths::", "masks::", "fusions::", "optimiser::")

    def ranks(self) -> str:
        """A step split over two and three Gloo ranks on one device, and one through NCCL."""
        return self._tests("model", "ranks::")

    def extractors(self) -> str:
        """Cnn14, AST and TorchScript: against the reference data, and in reduced precision."""
        self._needs_gpu()
        return self._tests("extractors", "golden::", "networks::", "kernels::", "script::")

    def nvml(self) -> str:
        """The energy counter's mean power during training, against readings of nvidia-smi."""
        self._needs_gpu()
        steps = round(1000 * METERED_SECONDS / self._bench("step", 20)["step_ms"])
        query = ["nvidia-smi", "--query-gpu=power.draw", "--format=csv,noheader,nounits"]
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        samples = []
        with ThreadPoolExecutor() as pool:
            bench = pool.submit(self._bench, "step", steps)
            while not bench.done():
                samples.append((float(self._run(*query, "--id", gpu)), time.time()))
                time.sleep(0.2)
        report = bench.result()
        require(report["nvml_watts"] is not None, "NVML gave no energy")
        # nvidia-smi averages over the second before.
        start, end = report["began_unix_s"] + 1.5, report["began_unix_s"] + report["seconds"]
        sampled = statistics.mean(watts for watts, when in samples if start < when < end)
        finding = f"{report['nvml_watts']:.0f} W against {sampled:.0f} W"
        return require(abs(report["nvml_watts"] / sampled - 1) < POWER_TOLERANCE, finding)

    def sweep(self) -> str:
        """A job through coordinator and worker: it learns, on the tuned path, and its energy is metered."""
        return self._run_sweep(self._sweep_file(seed=1, ranks=1), self.device)

    def sweep_on_all_gpus(self) -> str:
        """One job over NCCL. With a single GPU, `ranks` has covered that."""
        self._needs_gpu()
        count = "import torch; print(torch.cuda.device_count())"
        gpus = min(int(self._run(sys.executable, "-c", count)), MOST_RANKS)
        if gpus == 1:
            raise Skipped("one GPU")
        devices = ",".join(f"cuda:{index}" for index in range(gpus))
        return f"{gpus} ranks: " + self._run_sweep(self._sweep_file(seed=2, ranks=gpus), devices)

    def sweep_on_two_workers(self) -> str:
        """One job over Gloo, on two workers that share a device."""
        file = self._sweep_file(seed=3, ranks=2)
        free_ports = ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
        with ExitStack() as running:
            server = running.enter_context(self._start("coord", "serve", "--state", self.state, *free_ports))
            coordinator = ["--coordinator", server.readline().split()[-1]]
            for _ in range(2):
                worker = self._start("coord-worker", "--devices", self.device, "--threads", "1", *coordinator)
                running.enter_context(worker)
            results = self._run(BUNDLE / "coord", "submit", file, "--wait", "--json", *coordinator)
        return self._judge(results)

    def step_against_stock(self) -> str:
        """The training step beside the recipe as published."""
        return self._beside_peer("step", "stock")

    def inference_against_stock(self) -> str:
        """24 waveforms to frame scores, likewise."""
        self._needs_gpu()
        return self._beside_peer("infer", "stock")

    def step_against_tuned(self) -> str:
        """The training step beside compiled, graph-captured PyTorch."""
        self._needs_gpu()
        return self._beside_peer("step", "tuned")

    def inference_against_tuned(self) -> str:
        """24 waveforms to frame scores, likewise."""
        self._needs_gpu()
        return self._beside_peer("infer", "tuned")


def outcome(check: Callable[[], str]) -> tuple[str, str]:
    """Runs one check, so that nothing it does can hide the others."""
    try:
        return "ok", check()
    except Skipped as reason:
        return "skipped", str(reason)
    except Failed as finding:
        return "FAILED", str(finding)
    except Exception as error:
        return "FAILED", repr(error)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligns the columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def main() -> int:
    """Exits with 1 if a check failed."""
    names = [name for name in vars(Checks) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    # A GPU that libtorch cannot use must fail the checks, so the driver's tool decides and not PyTorch.
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if shutil.which("nvidia-smi") else "cpu"
    )
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the checks to run")
    args = parser.parse_args()

    rows = [[f"check on {args.device}", "result", "time", "found"]]
    with SCRATCH, zipfile.ZipFile(Path(__file__).parent) as archive:
        for member in archive.namelist():
            Path(archive.extract(member, BUNDLE)).chmod(0o700)
        checks = Checks(args.device)
        for name in args.only:
            print(f"{name}...", file=sys.stderr, flush=True)
            start = time.monotonic()
            result, finding = outcome(getattr(checks, name))
            rows.append([name, result, f"{time.monotonic() - start:.0f} s", finding])
    print_table(rows)
    return int(any(row[1] == "FAILED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
