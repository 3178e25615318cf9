"""What the machine offers."""

import ctypes
import os
import platform
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def default_device() -> torch.device:
    """The GPU if there is one; under ``torchrun``, this process's own."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    return torch.device(f"cuda:{local_rank % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 itself. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def reduced_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """A block in which networks use bfloat16, if it is wanted and the device has it."""
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, wanted and has_bfloat16(device))


class ThinConvolutionsInFloat32(TorchFunctionMode):
    """A block for training on volumes on a CPU.

    In bfloat16, oneDNN gives a wrong weight gradient, or corrupts memory, if a 3D input's first axis is shorter than
    the kernel. The deepest level of a U-Net is that thin for a patch of 32 voxels.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.conv3d, torch.conv_transpose3d) and args[0].shape[2] < args[1].shape[2]:
            with torch.autocast("cpu", enabled=False):
                return func(args[0].float(), *args[1:], **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors' pages. Taking them anew from the kernel costs up to a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 2**29)
