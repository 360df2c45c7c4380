"""Compares the regret of sedcoord's TPE with that of Optuna's multivariate TPE, on five fixed problems.

Run it with a Python that has `optuna`. Regret is the noise-free value of the trial that looked best, minus the
problem's minimum.
"""

from __future__ import annotations

import argparse
import importlib
import json
import math
import random
import statistics
import subprocess
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TRIALS = 100
RESAMPLES = 2000


@dataclass(frozen=True)
class Axis:
    """`kind` is real, log, integer or choice. A choice is an index from `low`, which is 0, to `high`."""

    kind: str
    low: float
    high: float


@dataclass(frozen=True)
class Problem:
    """A function to minimise. The samplers see it with Gaussian noise of deviation `noise` added."""

    axes: list[Axis]
    value: Callable[[Sequence[float]], float]
    minimum: float = 0.0
    noise: float = 0.0


def branin(x: Sequence[float]) -> float:
    valley = x[1] - 5.1 * x[0] ** 2 / (4 * math.pi**2) + 5 * x[0] / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10


HARTMANN_WELLS = [
    (1.0, [10, 3, 17, 3.5, 1.7, 8], [1312, 1696, 5569, 124, 8283, 5886]),
    (1.2, [0.05, 10, 17, 0.1, 8, 14], [2329, 4135, 8307, 3736, 1004, 9991]),
    (3.0, [3, 3.5, 1.7, 10, 17, 8], [2348, 1451, 3522, 2883, 3047, 6650]),
    (3.2, [17, 8, 0.05, 10, 0.1, 14], [4047, 8828, 8732, 5743, 1091, 381]),
]


def hartmann6(x: Sequence[float]) -> float:
    return -sum(
        depth * math.exp(-sum(a * (v - p / 1e4) ** 2 for v, a, p in zip(x, scales, centre, strict=True)))
        for depth, scales, centre in HARTMANN_WELLS
    )


def rosenbrock(x: Sequence[float]) -> float:
    return sum(100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in zip(x, x[1:], strict=False))


def ackley(x: Sequence[float]) -> float:
    """Its minimum is moved off the centre, which samplers favour."""
    z = [v - shift for v, shift in zip(x, [7, -11, 3, 15, -5, -17, 9, -2], strict=True)]
    radius = math.sqrt(statistics.fmean(v * v for v in z))
    ripple = statistics.fmean(math.cos(2 * math.pi * v) for v in z)
    return 20 + math.e - 20 * math.exp(-0.2 * radius) - math.exp(ripple)


def training(x: Sequence[float]) -> float:
    """Shaped like a training run: the best rate depends on a choice, the best dropout on the width, and the
    last two axes do nothing."""
    rate, dropout, width, layers, optimiser, fusion = x[:6]
    best_rate, handicap = [(-1.5, 0.15), (-3.0, 0.0), (-4.0, 0.05)][int(optimiser)]
    octaves = math.log2(width / 192)
    loss = handicap + [0.2, 0.08, 0.0, 0.3][int(fusion)] + 0.03 * (layers - 3) ** 2 + 0.04 * octaves**2
    loss += 0.3 * (math.log10(rate) - best_rate) ** 2 + 1.5 * (dropout - 0.3 - 0.08 * octaves) ** 2
    return 1 - math.exp(-loss)


PROBLEMS = {
    "Branin": Problem([Axis("real", -5, 10), Axis("real", 0, 15)], branin, 0.39788735772973816),
    "Hartmann-6": Problem([Axis("real", 0, 1)] * 6, hartmann6, -3.32236801141551),
    "Rosenbrock-4": Problem([Axis("real", -2.048, 2.048)] * 4, rosenbrock),
    "Ackley-8": Problem([Axis("real", -32.768, 32.768)] * 8, ackley),
    "Training": Problem(
        [
            Axis("log", 1e-5, 1e-1),
            Axis("real", 0, 0.8),
            Axis("integer", 16, 512),
            Axis("integer", 1, 4),
            Axis("choice", 0, 2),
            Axis("choice", 0, 3),
            Axis("choice", 0, 1),
            Axis("real", 0, 1),
        ],
        training,
        noise=0.01,
    ),
}


class Run:
    """One search of one problem."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.random = problem, random.Random(seed)
        self.seen_and_true: list[tuple[float, float]] = []

    def observe(self, point: Sequence[float]) -> float:
        true = self.problem.value(point)
        self.seen_and_true.append((true + self.random.gauss(0, self.problem.noise), true))
        return self.seen_and_true[-1][0]

    def regret(self) -> float:
        assert len(self.seen_and_true) == TRIALS
        return min(self.seen_and_true)[1] - self.problem.minimum


def optuna_regret(problem: Problem, seed: int) -> float:
    optuna, run = importlib.import_module("optuna"), Run(problem, seed)
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    def suggest(trial: Any, name: str, axis: Axis) -> Any:
        if axis.kind == "choice":
            return trial.suggest_categorical(name, range(int(axis.high) + 1))
        if axis.kind == "integer":
            return trial.suggest_int(name, int(axis.low), int(axis.high))
        return trial.suggest_float(name, axis.low, axis.high, log=axis.kind == "log")

    def objective(trial: Any) -> float:
        return run.observe([suggest(trial, f"x{at}", axis) for at, axis in enumerate(problem.axes)])

    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(multivariate=True, seed=seed))
        study.optimize(objective, n_trials=TRIALS)
    return run.regret()


def drive(program: Path, run: Run, seed: int, trials: int) -> float:
    """Lets our sampler search, and returns the seconds that one more suggestion takes."""
    axes = [f"{axis.kind}:{axis.low}:{axis.high}" for axis in run.problem.axes]
    command, pipe = [str(program), str(seed), str(trials), *axes], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as child:
        assert child.stdout and child.stderr
        for line in child.stdout:
            print(-run.observe(json.loads(line)), file=child.stdin, flush=True)
        return float(child.stderr.read())


def our_regret(program: Path, problem: Problem, seed: int) -> float:
    run = Run(problem, seed)
    drive(program, run, seed, TRIALS)
    return run.regret()


def median_with_interval(regrets: list[float]) -> str:
    """The interval is the bootstrap's, at 95%."""
    draw = random.Random(0)
    medians = [statistics.median(draw.choices(regrets, k=len(regrets))) for _ in range(RESAMPLES)]
    low, *_, high = statistics.quantiles(medians, n=40)
    return f"{statistics.median(regrets):.3g} ({low:.3g} to {high:.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the `ask_tell` example of sedcoord-search")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--optuna-regrets", type=Path, help="a file that keeps them for the next run")
    args = parser.parse_args()
    seeds, file = range(args.first_seed, args.first_seed + args.seeds), args.optuna_regrets
    kept: dict[str, float] = json.loads(file.read_text()) if file and file.exists() else {}
    print("| Problem | sedcoord | Optuna |\n|---|---|---|")
    for name, problem in PROBLEMS.items():
        missing = [seed for seed in seeds if f"{name} {seed}" not in kept]
        kept |= {f"{name} {seed}": optuna_regret(problem, seed) for seed in missing}
        if file:
            file.write_text(json.dumps(kept))
        ours = [our_regret(args.program, problem, seed) for seed in seeds]
        theirs = [kept[f"{name} {seed}"] for seed in seeds]
        print(f"| {name} | {median_with_interval(ours)} | {median_with_interval(theirs)} |", flush=True)
    seconds = [drive(args.program, Run(problem, 0), 0, 1000) for problem in PROBLEMS.values()]
    print(f"\nA suggestion after 1000 trials takes {min(seconds) * 1e3:.2f} to {max(seconds) * 1e3:.2f} ms.")


if __name__ == "__main__":
    main()
