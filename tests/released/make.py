"""Makes the archives in a folder of fixtures with the binaries of its release.

    scripts/with-services python3 tests/released/make.py FOLDER_OF_BINARIES tests/released/0.1.0

Each archive is a user's folder: recordings, sweep files, a state with its artifacts, an exported model, and under
`expected` what that release printed. The state is `state/state.redb` in one, and a dump of etcd's keys in the other.
Every path in them starts with /proc/self/cwd, so they name no machine and work wherever they are unpacked.
"""

import json
import math
import random
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import wave
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

HERE = "/proc/self/cwd"
RATE = 4000
PITCHES = {"Low": 200, "Middle": 700, "High": 1500}
SWEEPS = ["grid", "search", "long"]


def record(home: Path) -> None:
    """Writes recordings of one second, each with one tone over noise, and their table."""
    draws, rows = random.Random(1), ["filename\tonset\toffset\tevent_label"]
    (home / "sounds").mkdir()
    for number in range(24):
        label = list(PITCHES)[number % len(PITCHES)]
        onset = draws.randrange(5) / 10
        samples = bytearray()
        for index in range(RATE):
            at = index / RATE
            tone = math.sin(2 * math.pi * PITCHES[label] * at) if onset <= at < onset + 0.5 else 0
            samples.append(round(128 + 80 * tone + draws.uniform(-3, 3)))
        with wave.open(str(home / f"sounds/{number}.wav"), "wb") as file:
            file.setparams((1, 1, RATE, 0, "NONE", ""))
            file.writeframes(samples)
        rows.append(f"{number}.wav\t{onset}\t{onset + 0.5:.1f}\t{label}")
    (home / "events.tsv").write_text("\n".join(rows) + "\n")


def free_address() -> str:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{listener.getsockname()[1]}"


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the sweeps did not reach the point at which they are interrupted")
        time.sleep(0.02)


class Lab:
    """A user's folder, and the programs that run in it."""

    def __init__(self, binaries: Path, home: Path) -> None:
        self.binaries, self.home, self.address = binaries, home, free_address()
        self.environment = {
            "HOME": HERE,
            "SEDCOORD_USER": "ada",
            "SEDCOORD_TOKEN": "only-for-making-these-fixtures",
            "SEDCOORD_COORDINATOR": self.address,
            "SEDCOORD_DEVICES": "cpu",
            "SEDCOORD_THREADS": "1",
        }

    @contextmanager
    def running(self, program: str | Path, *arguments: str) -> Iterator[None]:
        """Runs a program until the block ends, and then shuts it down in order."""
        with subprocess.Popen([program, *arguments], cwd=self.home, env=self.environment) as process:
            try:
                yield
            finally:
                process.terminate()

    def coord(self, *arguments: str) -> str:
        command = [str(self.binaries / "coord"), *arguments]
        return subprocess.check_output(command, cwd=self.home, env=self.environment, text=True)

    def status(self, name: str) -> Any:
        return json.loads(self.coord("status", name, "--json"))["sweeps"][0]

    def is_half_trained(self) -> bool:
        tasks = self.status("long")["running"]
        return any(task["label"] == "train default-t1-s2" and (task["epoch"] or 0) > 3 for task in tasks)

    def run_sweeps(self) -> None:
        with self.running(self.binaries / "coord-worker"):
            self.coord("submit", f"{HERE}/grid.toml", "--wait")
            self.coord("submit", f"{HERE}/search.toml")
            wait_until(lambda: sum(self.status("search")["jobs"].values()) > 10)
            self.coord("submit", f"{HERE}/long.toml")
            wait_until(self.is_half_trained)
        (self.home / "expected").mkdir()
        for name in SWEEPS:
            (self.home / f"expected/{name}.json").write_text(self.coord("results", name, "--json"))
        self.coord("export", "long-default-t1-s1", "--out", "model.safetensors")
        (self.home / "expected/events.tsv").write_text(self.coord("predict", "model.safetensors", "sounds"))


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def make(binaries: Path, fixtures: Path, store: str) -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as services:
        home = Path(folder)
        lab, etcd = Lab(binaries, home), f"http://{free_address()}"
        record(home)
        for name in SWEEPS:
            shutil.copy(fixtures / f"{name}.toml", home)
        serve = [
            "serve",
            "--state",
            f"{HERE}/state",
            "--listen",
            lab.address,
            "--metrics-listen",
            "127.0.0.1:0",
        ]
        if store == "etcd":
            urls = ["--listen-client-urls", etcd, "--advertise-client-urls", etcd]
            peers = ["--listen-peer-urls", f"http://{free_address()}"]
            services.enter_context(lab.running(shutil.which("etcd") or "etcd", *urls, *peers))
            serve += ["--etcd", etcd]
        with lab.running(binaries / "coord", *serve):
            time.sleep(10)
            lab.run_sweeps()
        kept = ["sounds", "events.tsv", "state", "expected", "model.safetensors"]
        if store == "etcd":
            dump = ["etcdctl", "--endpoints", etcd, "get", "--prefix", "/sedcoord/", "--write-out", "json"]
            (home / "etcd.json").write_bytes(subprocess.check_output(dump))
            kept.append("etcd.json")
        with tarfile.open(fixtures / f"{store}.tar.gz", "w:gz") as archive:
            for name in kept + [f"{name}.toml" for name in SWEEPS]:
                archive.add(home / name, name, filter=without_owner)


if __name__ == "__main__":
    for store in ["redb", "etcd"]:
        make(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), store)
