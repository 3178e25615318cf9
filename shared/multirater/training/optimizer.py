"""The default optimiser and its schedule."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.optim.lr_scheduler import LambdaLR

from ..errors import InputError
from ..networks.bayesian import Conv
from ..system.devices import has_bfloat16

WARM_UP = 0.05
MOMENTUM = 0.95
CONFUSION_RATE = 0.05
PRETRAINED_RATE = 2e-5


def _orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by five Newton-Schulz steps."""
    matrix = matrix.to(torch.bfloat16 if has_bfloat16(matrix.device) else torch.float32)
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def _has_spatial_kernel(module: nn.Module) -> bool:
    """Whether a layer is a convolution with more than a point for a kernel and more than an image's channels."""
    if isinstance(module, Conv):
        return module.weight.shape[1] > 1 and module.weight.shape[-1] > 4
    return isinstance(module, _ConvNd) and max(module.kernel_size) > 1 and module.in_channels // module.groups > 4


def parameter_groups(network: nn.Module) -> list[dict[str, Any]]:
    """A network's parameters for any torch optimiser. The first group, marked ``muon``, holds the spatial kernels.

    Biases, normalisation, raters' embeddings and the spread of Bayesian weights do not decay. Nor do confusion
    matrices, which have far to go and a rate of their own. A pretrained encoder has a low rate.
    """
    kernels = {module.weight for module in network.modules() if _has_spatial_kernel(module)}
    spatial, decaying, no_decay, confusion, pretrained = [], [], [], [], []
    for name, parameter in network.named_parameters():
        if name in ("confusion", "sensitivity"):
            confusion.append(parameter)
        elif name.startswith("encoder.pretrained."):
            pretrained.append(parameter)
        elif parameter.dim() == 1 or name.endswith(("rho", "embeddings")):
            no_decay.append(parameter)
        elif parameter in kernels:
            spatial.append(parameter)
        else:
            decaying.append(parameter)
    return [
        {"params": spatial, "muon": True},
        {"params": decaying},
        {"params": no_decay, "weight_decay": 0},
        {"params": confusion, "weight_decay": 0, "lr": CONFUSION_RATE},
        *([{"params": pretrained, "weight_decay": 0, "lr": PRETRAINED_RATE}] if pretrained else []),
    ]


class KernelMuon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for spatial kernels and AdamW for the rest, with gradients clipped to norm 1.

    It reaches a given score in fewer steps than AdamW alone. PyTorch's own Muon takes only matrices, and always
    computes in bfloat16.

    Args:
        params: from `parameter_groups`.
    """

    def __init__(self, params: Any, lr: float, weight_decay: float = 0.05) -> None:
        super().__init__(params, lr, weight_decay=weight_decay, fused=True)
        if not self.param_groups[0].get("muon"):
            raise InputError("KernelMuon cannot tell kernels in these params. Give $bundle.parameter_groups(@network).")

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        nn.utils.clip_grad_norm_([parameter for group in self.param_groups for parameter in group["params"]], 1.0)
        group = self.param_groups[0]
        for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
            state = self.state[kernel]
            if not state:  # AdamW loads no state without a step
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
            state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            update = _orthogonalised(kernel.grad.lerp(state["momentum"], MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.add_(update.view_as(kernel), alpha=-group["lr"] * 0.2 * max(update.shape) ** 0.5)
            kernel.grad = None  # so that AdamW skips it
        super().step()


def polynomial_schedule(
    optimizer: torch.optim.Optimizer, epochs: int, epoch_length: int, power: float = 1.0, warm_up: float = WARM_UP
) -> LambdaLR:
    """A rate per step that rises over the first ``warm_up`` share of the run, then falls to 0."""
    steps = max(epochs * epoch_length, 1)

    def factor(step: int) -> float:
        falling = max(1 - step / steps, 0) / (1 - warm_up)
        return float(min((step + 1) / max(steps * warm_up, 1), falling**power, 1))

    return LambdaLR(optimizer, factor)
