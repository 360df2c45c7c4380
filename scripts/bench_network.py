"""Times the training step, inference and the extractors beside a PyTorch peer's stock and tuned modes.

Run it with a Python that has PyTorch 2.11 and NumPy. The peer's tuned mode also needs a C++ compiler, and gets the
precision that our tuned path takes on the device, or float32 where that is integers. The extractors have random weights.
"""

from __future__ import annotations

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

from bench_support import run

EXTRACTORS = {"cnn14": "panns", "ast": "ast"}
PARTS = ["step", "fusion", "infer", "shared", *EXTRACTORS]
Report = dict[str, Any]


def best_product_rate(device: str, threads: int, bf16: bool) -> float:
    """Operations a second in a large matrix product, by the fastest of the libraries and types at hand."""
    torch = importlib.import_module("torch")
    torch.set_num_threads(threads)
    size, rates = 8192 if device == "cuda" else 2048, []
    for kind in [torch.float32, torch.bfloat16][: 1 + bf16]:
        square = torch.randn(size, size, device=device).to(kind)
        for operand in [square] if device == "cuda" else [square, square.to_mkldnn()]:
            for _ in range(8):
                start = perf_counter()
                torch.nn.functional.linear(operand, operand)
                if device == "cuda":
                    torch.cuda.synchronize()
                rates.append(2 * size**3 / (perf_counter() - start))
    return max(rates)


class Benchmark:
    """Prints a row as each run ends."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.common = ["--device", args.device, "--threads", args.threads]
        self.memory = "peak_device_mb" if args.device == "cuda" else "peak_rss_mb"
        self.product_rate: float | None = None

    def ours(self, title: str, *arguments: object) -> Report:
        command = [self.args.worker, "bench", *arguments, "--json", "--steps", self.args.steps]
        report = run([*command, *self.common]).report
        if self.product_rate is None:
            self.product_rate = best_product_rate(
                self.args.device, self.args.threads, "bf16" in report["path"]
            )
            print(f"PyTorch's best matrix product runs at {self.product_rate / 1e9:.0f} GFLOP/s.")
        floor_ms = 2000 * report["macs"] / self.product_rate
        print(
            f"{title}\n  {'ours, ' + report['path']:<18}{report['step_ms']:>10.2f} ms{report[self.memory]:>7.0f} MiB"
            f"   {report['step_ms'] / floor_ms:.2f} times its products at that rate ({floor_ms:.2f} ms)",
            flush=True,
        )
        return report

    def beside(self, ours: Report, peer: str, *arguments: object) -> None:
        precision = "bf16" if "bf16" in ours["path"] else "fp32"
        for mode in self.args.modes:
            # A CPU takes many seconds for a stock step.
            steps = (
                min(self.args.steps, 2) if (mode, self.args.device) == ("stock", "cpu") else self.args.steps
            )
            options = ["--mode", mode, "--precision", precision, "--steps", steps, *self.common]
            theirs = run([sys.executable, self.args.peers / peer, *arguments, *options]).report
            print(
                f"  {'peer, ' + mode:<18}{theirs['median_ms']:>10.2f} ms{theirs[self.memory]:>7.0f} MiB"
                f"   ours is {theirs['median_ms'] / ours['step_ms']:.2f} times as fast,"
                f" in {ours[self.memory] / theirs[self.memory]:.0%} of the memory",
                flush=True,
            )

    def step(self) -> None:
        for batch in self.args.batches:
            ours = self.ours(f"Training step, batch {batch}", "step", "--batch", batch)
            self.beside(ours, "recipe.py", "step", "--batch", batch)

    def fusion(self) -> None:
        """The embedding has the size of Cnn14's frames."""
        ours = self.ours("Training step with frame fusion", "step", "--frame-embedding", "2048,125")
        embedding = ["--fusion", "frame", "--embedding-dim", 2048, "--embedding-len", 125]
        self.beside(ours, "recipe.py", "step", *embedding)

    def shared(self) -> None:
        """Times our step on a CPU that is also busy with something else."""
        for batch in self.args.batches if self.args.device == "cpu" else []:
            # Two jobs must overlap for most of their steps, so small steps are repeated more often.
            steps = self.args.steps * max(2, 100 // sum(map(int, batch.split(","))))
            step = ["step", "--batch", batch, "--json", "--steps", steps, *self.common]
            command = [self.args.worker, "bench", *step]
            alone = run(command).report["step_ms"]
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
                try:
                    beside = run(command).report["step_ms"]
                finally:
                    busy.kill()
            with ThreadPoolExecutor(2) as pool:
                paired = max(job.report["step_ms"] for job in pool.map(run, [command] * 2))
            print(
                f"Training step, batch {batch}, alone: {alone:.2f} ms\n"
                f"  beside one busy process: {beside / alone:.2f} times as long\n"
                f"  the slower of two at once: {paired / alone:.2f} times as long",
                flush=True,
            )

    def infer(self) -> None:
        self.beside(self.ours("Inference, 24 clips", "infer", "--batch", 24), "recipe.py", "infer")
        self.ours("Inference, 1 clip (the peer takes only 24)", "infer", "--batch", 1)

    def extractor(self, model: str) -> None:
        """Both sides compute the global and the frame embedding."""
        sys.path.insert(0, str(self.args.peers))
        peer, torch = importlib.import_module("embed"), importlib.import_module("torch")
        with tempfile.NamedTemporaryFile(suffix=".pth") as weights:
            torch.save({"cnn14": peer.Cnn14, "ast": peer.Ast}[model]().state_dict(), weights.name)
            embed = ["embed", "--extractor", EXTRACTORS[model], "--weights", weights.name, "--batch"]
            self.beside(self.ours(f"{model}, 4 clips", *embed, 4), "embed.py", model, "--clips", 4)
            self.ours(f"{model}, 1 clip", *embed, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worker", type=Path, help="the coord-worker binary")
    parser.add_argument("peers", type=Path, help="the folder that holds recipe.py and embed.py")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--modes", nargs="*", choices=["stock", "tuned"], default=["stock", "tuned"])
    parser.add_argument("--batches", nargs="+", default=["12,12,24", "2,2,4"], help="of the training step")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: the GPU, if there is one")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--steps", type=int, help="timed repeats; default: 5 on a CPU and 200 on a GPU")
    args = parser.parse_args()
    args.device = args.device or ("cuda" if importlib.import_module("torch").cuda.is_available() else "cpu")
    args.steps = args.steps or {"cpu": 5, "cuda": 200}[args.device]

    bench = Benchmark(args)
    for part in args.only:
        if part in EXTRACTORS:
            bench.extractor(part)
        else:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
