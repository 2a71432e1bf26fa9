"""The Muon optimiser (Jordan et al. 2024), in the precision that suits the device.

``torch.optim.Muon`` always multiplies in bfloat16, which most processors can only emulate.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

# Jordan et al.'s quintic, which takes every singular value to about one in five rounds.
_A, _B, _C, _ROUNDS = 3.4445, -4.775, 2.0315, 5
_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.01
# The root mean square of Adam's updates, so that both can have one rate (Liu et al. 2025).
_ADAM_RMS = 0.2


def orthogonalised(matrices: Tensor) -> Tensor:
    """About U Vᵀ for each U S Vᵀ in a stack, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each matrix's update orthogonalised. Equal shapes share the work."""

    def __init__(self, matrices: Iterable[Tensor], precision: torch.dtype) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for matrix in matrices:
            by_shape.setdefault(matrix.shape, []).append(matrix)
        super().__init__([{"params": same} for same in by_shape.values()], {"lr": 1e-3})
        self._precision = precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
            ahead = gradients.lerp(momentum.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM)
            updates = orthogonalised(ahead.to(self._precision))
            size = _ADAM_RMS * math.sqrt(max(matrices[0].shape))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - rate * _WEIGHT_DECAY).sub_(update, alpha=rate * size)
