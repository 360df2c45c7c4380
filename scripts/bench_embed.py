"""Times `coord-worker bench embed` beside a PyTorch peer's stock and tuned modes, on random weights.

Run it with a Python that has PyTorch 2.11 and NumPy. The peer's tuned mode also needs a C++ compiler.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

EXTRACTORS = {"cnn14": "panns", "ast": "ast"}


def save_random_weights(peers: Path, model: str, path: Path) -> None:
    """The peer's networks have the published tensor names, and PyTorch starts them at random."""
    sys.path.insert(0, str(peers))
    peer, torch = importlib.import_module("embed"), importlib.import_module("torch")
    torch.save({"cnn14": peer.Cnn14, "ast": peer.Ast}[model]().state_dict(), path)


def worker_environment() -> dict[str, str]:
    """A binary built elsewhere finds libtorch in this Python's packages."""
    torch = Path(importlib.import_module("torch").__path__[0])
    folders = [torch / "lib", *torch.parent.glob("nvidia/*/lib"), os.environ.get("LD_LIBRARY_PATH")]
    return os.environ | {"LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder)}


def report_of(command: list[object], environment: dict[str, str] | None = None) -> dict[str, Any]:
    """The JSON line that a command prints. A failure costs one row and not the whole table."""
    done = subprocess.run([str(word) for word in command], env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        return {"error": done.stderr.strip()[-600:]}
    report: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return report


def compare(args: argparse.Namespace, model: str, weights: Path) -> None:
    """Prints a row as each run ends. Both sides compute the global and the frame embedding."""
    common = ["--device", args.device, "--threads", args.threads, "--steps", args.steps]
    worker = [args.worker, "bench", "embed", "--extractor", EXTRACTORS[model], "--weights", weights]
    ours = report_of([*worker, "--batch", args.clips, "--json", *common], worker_environment())
    if "error" in ours:
        sys.exit(ours["error"])
    print(
        f"{model:<7}{'ours, ' + ours['path']:<18}{ours['clips_per_s']:>10.2f}{ours['peak_rss_mb']:>10.0f}",
        flush=True,
    )
    for mode in args.modes:
        peer = [sys.executable, args.peers / "embed.py", model, "--mode", mode, "--clips", args.clips]
        theirs = report_of([*peer, "--precision", "bf16" if "bf16" in ours["path"] else "fp32", *common])
        if "error" in theirs:
            row = f"failed: {theirs['error']}"
        else:
            ratio = ours["clips_per_s"] / theirs["clips_per_s"]
            row = f"{theirs['clips_per_s']:>10.2f}{theirs['peak_rss_mb']:>10.0f}{ratio:>12.2f}"
        print(f"{model:<7}{'peer, ' + mode:<18}{row}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worker", type=Path, help="the coord-worker binary")
    parser.add_argument("peers", type=Path, help="the folder that holds embed.py and recipe.py")
    parser.add_argument("--models", nargs="+", choices=list(EXTRACTORS), default=list(EXTRACTORS))
    parser.add_argument("--modes", nargs="*", choices=["stock", "tuned"], default=["stock", "tuned"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--clips", type=int, default=4, help="clips in a batch")
    parser.add_argument("--steps", type=int, default=5, help="timed repeats")
    args = parser.parse_args()
    args.worker = args.worker.resolve()

    print(f"{'':<25}{'clips/s':>10}{'RSS, MiB':>10}{'ours/theirs':>12}")
    for model in args.models:
        with tempfile.NamedTemporaryFile(suffix=".pth") as weights:
            save_random_weights(args.peers, model, Path(weights.name))
            compare(args, model, Path(weights.name))


if __name__ == "__main__":
    main()
