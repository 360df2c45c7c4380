"""Saves Whisper's encoder as a TorchScript extractor, from 16 kHz waveforms to 50 frames a second.

pip install torch==2.11.0 transformers
python examples/whisper_extractor.py whisper-tiny.pt
"""

# The linter's environment has neither package, so there their classes are untyped.
# mypy: disable-error-code="import-not-found, misc"

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import WhisperFeatureExtractor, WhisperModel

SAMPLE_RATE = 16_000


class Encoder(nn.Module):
    """Whisper's front end and encoder, on clips of up to 30 s and without padding them to that length."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = WhisperModel.from_pretrained(name).encoder
        # Buffers follow the file to whichever device loads it. A tensor made inside `forward` would not.
        self.window = nn.Buffer(torch.hann_window(400))
        self.bands = nn.Buffer(
            torch.tensor(WhisperFeatureExtractor.from_pretrained(name).mel_filters).T.float()
        )

    def forward(self, waveforms: Tensor) -> Tensor:
        spectra = torch.stft(waveforms, 400, 160, window=self.window, return_complex=True)[..., :-1]
        level = (self.bands @ spectra.abs().square()).clamp(min=1e-10).log10()
        level = (torch.maximum(level, level.amax((1, 2), keepdim=True) - 8) + 4) / 4
        level = level.to(self.encoder.conv1.weight.dtype)
        frames = nn.functional.gelu(self.encoder.conv2(nn.functional.gelu(self.encoder.conv1(level)))).mT
        frames = frames + self.encoder.embed_positions.weight[: frames.size(1)]
        for layer in self.encoder.layers:
            output = layer(frames, None)
            frames = output[0] if isinstance(output, tuple) else output
        normed: Tensor = self.encoder.layer_norm(frames)
        return normed


class Extractor(nn.Module):
    """What sedcoord calls: `forward`, and if it is there, `macs`."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.traced = torch.jit.trace(encoder, torch.randn(2, 10 * SAMPLE_RATE))
        config = encoder.encoder.config
        self.bands: int = config.num_mel_bins
        self.width: int = config.d_model
        self.layers: int = config.encoder_layers

    def forward(self, waveforms: Tensor) -> Tensor:
        """From [rows, samples] to [rows, frames, width]."""
        frames: Tensor = self.traced(waveforms)
        return frames

    @torch.jit.export
    def macs(self, samples: int) -> int:
        """Multiply-accumulates for one clip."""
        frames, width = samples // 320, self.width
        stem = 2 * self.bands * (201 + 3 * width) + 3 * width * width
        return frames * (stem + self.layers * width * (12 * width + 2 * frames))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the TorchScript file to write")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--half", action="store_true", help="float16, for a GPU")
    args = parser.parse_args()
    encoder = Encoder(args.model).eval().requires_grad_(False)
    if args.half:
        encoder.encoder.half()
    torch.jit.script(Extractor(encoder)).save(str(args.out))


if __name__ == "__main__":
    main()
