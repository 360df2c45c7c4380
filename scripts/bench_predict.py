"""Times `coord predict` with the recipe's network, as a whole command, on few and many, short and long recordings."""

from __future__ import annotations

import argparse
import tempfile
import wave
from pathlib import Path

from bench_support import run

CLIP_SECONDS = 10
CLIPS = 360


def trained_model(coord: Path, folder: Path) -> str:
    """What a network has learnt does not change its cost, so this one takes a single step."""
    sizes = [f"--{name}=10" for name in ("strong", "weak", "validation", "test")]
    run([coord, "synth", folder / "sounds", *sizes, f"--unlabeled={CLIPS}"])
    sweep = folder / "sweep.toml"
    sweep.write_text('name = "bench"\ndata.root = "sounds"\ntrain = { epochs = 1, batch = [8, 0, 0] }\n')
    model: str = run([coord, "run", sweep, "--cache", folder / "cache", "--json"]).report["jobs"][0]["model"]
    return model


def joined(clips: list[Path], path: Path) -> Path:
    with wave.open(str(path), "wb") as recording:
        for clip in clips:
            with wave.open(str(clip)) as part:
                if clip == clips[0]:
                    recording.setparams(part.getparams())
                recording.writeframes(part.readframes(part.getnframes()))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coord", type=Path, help="the coord binary, with coord-worker beside it")
    coord: Path = parser.parse_args().coord
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = trained_model(coord, folder)
        clips = sorted((folder / "sounds").glob("audio/train/unlabel*/*.wav"))
        cases = [
            ("One clip of 10 s", 1, clips[:1]),
            (f"{CLIPS} such clips", CLIPS, clips),
            ("A recording of 6 minutes", CLIPS // 10, [joined(clips[: CLIPS // 10], folder / "minutes.wav")]),
            ("A recording of an hour", CLIPS, [joined(clips, folder / "hour.wav")]),
        ]
        for title, count, audio in cases:
            done = run([coord, "predict", model, *audio])
            rate = count * CLIP_SECONDS / done.seconds
            print(
                f"{title:<26}{done.seconds:>7.2f} s{rate:>8.0f} times real time{done.peak_mib:>7.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    main()
