"""TorchScript and ONNX forms of a network. Each call of a segmentation network draws anew."""

import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from monai.data import save_net_with_metadata
from torch import Tensor, nn

from ...errors import refusing
from ...networks.bayesian import Stochastic, noise_size
from ...networks.blocks import folded

EXAMPLE_SIDE = 32


class WithNoise(nn.Module):
    """Takes one draw's standard normal noise as a second input, so that a caller can repeat a draw."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, noise: Tensor) -> Tensor:
        layers = [layer for layer in self.network.modules() if isinstance(layer, Stochastic)]
        parts = noise[None].split([layer.noise_size() for layer in layers], dim=1)
        for layer, part in zip(layers, parts, strict=True):
            layer.held = part
        return self.network(image)


def _onnx(network: nn.Module, image_format: Mapping[str, Any], **inputs: Tensor) -> bytes:
    shape: list[Any] = ["*", image_format["num_channels"], *image_format["spatial_shape"]]
    image = torch.zeros(2, *(EXAMPLE_SIDE if size == "*" else size for size in shape[1:]))
    axes = {axis: f"axis{axis}" for axis, size in enumerate(shape) if size == "*"}
    buffer = io.BytesIO()
    torch.onnx.export(
        network.eval(),
        (image, *inputs.values()),
        buffer,  # type: ignore[arg-type]
        input_names=["image", *inputs],
        output_names=["pred"],
        dynamic_axes={"image": axes, "pred": axes},
        dynamo=False,
    )
    return buffer.getvalue()


def _drawing(with_noise: bytes, size: int) -> bytes:
    """The graph with a random generator in place of its input ``noise``. A second export would take as long again."""
    model = onnx.load_from_string(with_noise)
    model.graph.input.pop()
    model.graph.node.insert(0, onnx.helper.make_node("RandomNormal", [], ["noise"], shape=[size]))
    return model.SerializeToString()


def export_files(network: nn.Module, contents: Mapping[str, bytes]) -> dict[str, bytes]:
    """``model.ts`` with the bundle's metadata and configs, ``model.onnx``, and if it draws, ``model_noise.onnx``."""
    configs = {Path(name).name: content for name, content in contents.items() if Path(name).match("configs/*.json")}
    metadata = json.loads(configs.pop("metadata.json"))
    image_format = metadata["network_data_format"]["inputs"]["image"]
    network = folded(network)
    script = io.BytesIO()
    quietly = warnings.catch_warnings(action="ignore")  # both exporters announce their successors
    with refusing(f"{metadata['name']} cannot be exported", "Leave out --exports."), quietly:
        save_net_with_metadata(torch.jit.script(network), script, meta_values=metadata, more_extra_files=configs)
        files = {"model.ts": script.getvalue()}
        if size := noise_size(network):
            files["model_noise.onnx"] = _onnx(WithNoise(network), image_format, noise=torch.zeros(size))
            files["model.onnx"] = _drawing(files["model_noise.onnx"], size)
        else:
            files["model.onnx"] = _onnx(network, image_format)
    return files
