"""Runs the recipe's network in PyTorch, for the tests in recipe.rs. Arguments: its module's folder, and a clip."""

# The linter's environment has neither module, so there their classes are untyped.
# mypy: disable-error-code="import-not-found, misc"

import json
import sys
import wave
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

sys.path.insert(0, sys.argv[1])
import recipe

POOLING = [[2, 2], [2, 2], [1, 2], [1, 2], [1, 2], [1, 2], [1, 2]]


class Spectra(nn.Module):
    """An extractor."""

    def forward(self, waveforms: Tensor) -> Tensor:
        return torch.fft.rfft(waveforms.unfold(1, 30, 800)).abs().log1p()


class Trap:
    """Leaves a file if it is unpickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return open, ("unpickled", "w")


def read_wav(path: str) -> Tensor:
    with wave.open(path) as file:
        return (
            torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16)[None] / 32768
        )


def read_safetensors(path: str) -> dict[str, Tensor]:
    contents = bytearray(Path(path).read_bytes())
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    del header["__metadata__"]
    tensors = {}
    for name, entry in header.items():
        first, end = (start + offset for offset in entry["data_offsets"])
        kind = {"F32": torch.float32, "I64": torch.int64}[entry["dtype"]]
        tensors[name] = torch.frombuffer(contents[first:end], dtype=kind).reshape(entry["shape"])
    return tensors


def settled(salt: str, *inputs: Tensor, fusion: str = "none") -> Any:
    """A network whose norms have seen the inputs, as they have after training."""
    network = recipe.fill(recipe.Crnn(10, fusion, 16, 0.0), salt)
    network.train()(*inputs)
    return network.eval()


def save_checkpoint(name: str, student: Any, teacher: Any, **changes: Any) -> None:
    """With the entries that Lightning and the recipe's hook give a checkpoint."""
    both = nn.ModuleDict({"sed_student": student, "sed_teacher": teacher})
    configuration = {
        "feats": {
            "n_mels": 128,
            "hop_length": 256,
            "n_window": 2048,
            "sample_rate": 16000,
            "f_min": 0,
            "f_max": 8000,
        },
        "data": {"audio_max_len": 10},
        "net": {"pooling": POOLING, "stride": [1] * 7, "padding": [1] * 7},
        "scaler": {"statistic": "instance", "normtype": "minmax", "dims": [1, 2]},
        "training": {"median_window": 7},
    }
    checkpoint = {
        "epoch": 3,
        "state_dict": both.state_dict() | {"mel_spec.spectrogram.window": torch.ones(2048)},
        "callbacks": {
            "ModelCheckpoint{'monitor': 'val/obj_metric'}": {"best_model_score": torch.tensor(1.0)},
            # Lightning before 1.5 keys a callback's state by its class.
            Trap: {"best_score": torch.tensor(1.0)},
        },
        "optimizer_states": [
            {"state": {0: {"exp_avg": torch.zeros(3)}}, "param_groups": [{"betas": (0.9, 0.999)}]}
        ],
        "loops": Trap(),
        "hyper_parameters": configuration | changes,
        "sed_student": student.state_dict(),
        "sed_teacher": teacher.state_dict(),
    }
    torch.save(checkpoint, name)


def main() -> None:
    audio = read_wav(sys.argv[2])
    features, embedding = recipe.scaled(recipe.linear_mel(audio)), Spectra()(audio).mT
    outputs = {}
    if len(sys.argv) > 3:
        both = nn.ModuleDict({"sed_student": recipe.Crnn(), "sed_teacher": recipe.Crnn()}).eval()
        both.load_state_dict(read_safetensors(sys.argv[3]), strict=True)
        outputs = {name: network(features) for name, network in both.items()}
    else:
        student, teacher, signed = (
            settled("a", features),
            settled("b", features),
            settled("c", 2 * features - 1),
        )
        fusing = settled("d", features, embedding, fusion="pool1d")
        save_checkpoint("usual.ckpt", student, teacher)
        save_checkpoint("signed.ckpt", signed, signed)
        save_checkpoint("standardised.ckpt", student, teacher, scaler={"normtype": "standard"})
        torch.save(fusing.state_dict(), "fusing.pt")
        torch.jit.script(Spectra()).save("spectra.pt")
        outputs = {
            "student": student(features),
            "teacher": teacher(features),
            "signed": signed(2 * features - 1),
        }
        outputs["fusing"] = fusing(features, embedding.half().float())
    print(json.dumps({name: strong[0].T.flatten().tolist() for name, (strong, _) in outputs.items()}))


if __name__ == "__main__":
    torch.set_num_threads(1)
    with torch.no_grad():
        main()
