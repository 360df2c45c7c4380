"""Writes the files beside it, as PANNs' trainer would: NumPy arrays and other objects next to the weights."""

import os
from pathlib import Path

import numpy as np
import torch


class Trap:
    """Unpickling it would make a folder."""

    def __reduce__(self) -> tuple[object, ...]:
        return os.mkdir, ("pickled-code-ran",)


grid = torch.arange(6.0).view(2, 3)
model = {
    "layer.weight": grid,
    "layer.turned": grid.T,
    "layer.half": grid[1].half(),
    "layer.count": torch.tensor(3),
}
sampler = {"queue": [np.int64(1)], "indexes_per_class": [np.arange(4)], "pointers": np.zeros(2, np.float32)}
checkpoint = {"iteration": 7, "model": model, "sampler": sampler, "trap": Trap()}
torch.save(checkpoint, Path(__file__).with_name("zip.pth"))
torch.save(checkpoint, Path(__file__).with_name("old.pth"), _use_new_zipfile_serialization=False)
