"""A pretrained image encoder from Hugging Face. A bundle stores its architecture and weights, and so needs no hub."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import refusing
from ..planning.stored import escape, unescape

IMAGENET: dict[str, Any] = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
USUAL_SIZE = 224
NOT_STORED = ("_name_or_path", "id2label", "label2id")


def _transformers() -> Any:
    with refusing("A pretrained backbone needs transformers", 'Run: pip install "multirater[backbone]"', ImportError):
        import transformers  # slow to import

    return transformers


def _side(size: Any) -> int:
    return int(max(size.values()) if isinstance(size, dict) else max(size) if isinstance(size, list) else size)


class PretrainedEncoder(nn.Module):
    """From ``(batch, 1 or 3, columns, rows)`` images in -1..1 to a vector each. Its normalisation layers never adapt.

    Args:
        architecture: the model's configuration, as `escape`d JSON.
        size: images are resized to a square of this side.
        mean, std: per colour, of the intensities in 0..1 that it was trained on.
        frozen: training leaves its weights alone.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, architecture: str, size: int, mean: Sequence[float], std: Sequence[float], frozen: bool = True
    ) -> None:
        super().__init__()
        library = _transformers()
        config = library.AutoConfig.for_model(**json.loads(unescape(architecture)))
        self.pretrained = library.AutoModel.from_config(config, dtype=torch.float32).eval().requires_grad_(not frozen)
        self.size = size
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def train(self, mode: bool = True) -> PretrainedEncoder:
        return super().train(False)

    def forward(self, image: Tensor) -> Tensor:
        upright = F.interpolate(image.float().transpose(2, 3), (self.size, self.size), mode="bicubic")
        states = self.pretrained(pixel_values=((upright / 2 + 0.5).clamp(0, 1) - self.mean) / self.std)[0].float()
        if states.dim() == 4:  # a convolutional network's maps
            return states.mean(dim=(2, 3))
        return torch.cat([states[:, 0], states[:, 1:].mean(dim=1)], dim=1)


def load_backbone(name: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The arguments and the weights of a `PretrainedEncoder`, from a model's name or folder. None of its code runs."""
    library = _transformers()
    source = str(Path(name).expanduser()) if name.startswith("~") else name
    with refusing(f"--backbone {name} cannot be loaded", "Give an image model's Hugging Face name, or its folder."):
        model = library.AutoModel.from_pretrained(source, trust_remote_code=False, dtype=torch.float32)
    preprocessing = dict(IMAGENET)
    with suppress(OSError):  # a folder may hold only the model
        preprocessing |= library.ImageProcessingMixin.get_image_processor_dict(source)[0]
    config = {key: value for key, value in model.config.to_dict().items() if key not in NOT_STORED}
    size = preprocessing.get("crop_size") or preprocessing.get("size") or config.get("image_size") or USUAL_SIZE
    arguments = {
        "architecture": escape(json.dumps(config, sort_keys=True)),
        "size": _side(size),
        "mean": preprocessing["image_mean"],
        "std": preprocessing["image_std"],
    }
    return arguments, {f"pretrained.{key}": tensor for key, tensor in model.state_dict().items()}
