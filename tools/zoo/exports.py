"""TorchScript and ONNX forms of a network. Each call of a segmentation network draws anew."""

from __future__ import annotations

import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from monai.data import save_net_with_metadata
from torch import Tensor, nn

from multirater.errors import InputError
from multirater.networks.bayesian import Stochastic, noise_size
from multirater.networks.blocks import folded

EXAMPLE_SIDE = 64


class WithNoise(nn.Module):
    """Takes one draw's standard normal noise as a second input, so that a caller can repeat a draw."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, noise: Tensor) -> Tensor:
        layers = [layer for layer in self.network.modules() if isinstance(layer, Stochastic)]
        for layer, part in zip(layers, noise[None].split([own.noise_size() for own in layers], dim=1), strict=True):
            layer.held = part
        return self.network(image)


def _example(metadata: dict[str, Any]) -> Tensor:
    image = metadata["network_data_format"]["inputs"]["image"]
    return torch.zeros(2, image["num_channels"], *(EXAMPLE_SIDE if n == "*" else n for n in image["spatial_shape"]))


def _torchscript(network: nn.Module, metadata: dict[str, Any], configs: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    save_net_with_metadata(torch.jit.script(network), buffer, meta_values=metadata, more_extra_files=configs)
    return buffer.getvalue()


def _onnx(network: nn.Module, inputs: dict[str, Tensor], free_axes: list[int]) -> bytes:
    buffer, axes = io.BytesIO(), {axis: f"axis{axis}" for axis in free_axes}
    torch.onnx.export(
        network.eval(),
        tuple(inputs.values()),
        buffer,  # type: ignore[arg-type]
        input_names=list(inputs),
        output_names=["pred"],
        dynamic_axes={"image": axes, "pred": axes},
        dynamo=False,
    )
    return buffer.getvalue()


def exports(network: nn.Module, contents: Mapping[str, bytes]) -> dict[str, bytes]:
    """``model.ts`` and ``model.onnx``, and for a stochastic network ``model_noise.onnx``."""
    configs = {Path(name).name: content for name, content in contents.items() if Path(name).match("configs/*.json")}
    metadata = json.loads(configs.pop("metadata.json"))
    network, image = folded(network), _example(metadata)
    shape = metadata["network_data_format"]["inputs"]["image"]["spatial_shape"]
    free = [0, *(axis for axis, size in enumerate(shape, start=2) if size == "*")]
    try:
        with warnings.catch_warnings(action="ignore"):  # both exporters announce their successors
            files = {"model.ts": _torchscript(network, metadata, configs)}
            files["model.onnx"] = _onnx(network, {"image": image}, free)
            if size := noise_size(network):
                inputs = {"image": image, "noise": torch.zeros(size)}
                files["model_noise.onnx"] = _onnx(WithNoise(network), inputs, free)
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"--exports: expected a network that TorchScript and ONNX can express, found: {reason}"
        ) from error
    return files
