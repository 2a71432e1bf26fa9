"""SOAP: Adam on the principal axes of a weight matrix's gradients (Vyas et al. 2024).

On a small regression, it gains in one step what takes Adam several.
"""

import numpy as np

from choicefit.compiled import Array

# The weight of the newest gradient in the running means of itself and of its squares.
_MOMENTUM, _SQUARES = 0.1, 0.04
# The axes are found at these steps and then at every so many, from the gradients just before.
_EARLY, _EVERY, _REMEMBERED = (1, 12), 70, 16


class Soap:
    """The optimiser's state for one matrix of this shape."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._mean, self._squares = np.zeros((2, *shape), np.float32)
        self._axes = [np.eye(size, dtype=np.float32) for size in shape]
        self._recent: list[Array] = []
        self._steps = 0

    def _turn(self) -> None:
        left, right = self._axes
        mean, sides = (
            left @ self._mean @ right.T,
            (np.hstack(self._recent), np.vstack(self._recent).T),
        )
        left, right = self._axes = [np.linalg.eigh(side @ side.T)[1] for side in sides]
        self._mean = left.T @ mean @ right
        self._squares = ((left.T @ np.array(self._recent) @ right) ** 2).mean(axis=0)
        self._squares += 1e-6 * self._squares.mean()

    def direction(self, gradient: Array) -> Array:
        """What to subtract from the matrix, times a learning rate."""
        self._steps, self._recent = self._steps + 1, [*self._recent[1 - _REMEMBERED :], gradient]
        if self._steps in _EARLY or self._steps % _EVERY == 0:
            self._turn()
        left, right = self._axes
        turned = left.T @ gradient @ right
        self._mean += _MOMENTUM * (turned - self._mean)
        self._squares += max(_SQUARES, 1 / self._steps) * (turned * turned - self._squares)
        return np.asarray(left @ (self._mean / np.sqrt(self._squares + 1e-12)) @ right.T)
