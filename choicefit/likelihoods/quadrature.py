"""Gauss-Legendre rules of every size, and local polynomial interpolation."""

import numpy as np
from scipy import special

from choicefit.compiled import Array, routine

MOST_NODES = 64
RULES = np.zeros((MOST_NODES + 1, 2, MOST_NODES))
"""For each count, the nodes on (0, 1) and their weights."""
for _count in range(1, MOST_NODES + 1):
    RULES[_count, :, :_count] = special.roots_sh_legendre(_count)


@routine
def lagrange(nodes: Array, x: Array, count: int) -> Array:
    """Weights (x, nodes) of the polynomial through the ``count`` rising ``nodes`` around each x."""
    count, out = min(count, nodes.size), np.zeros((x.size, nodes.size))
    for at in range(x.size):
        first = min(max(int(np.searchsorted(nodes, x[at])) - count // 2, 0), nodes.size - count)
        for i in range(first, first + count):
            above, below = 1.0, 1.0
            for j in range(first, first + count):
                above *= x[at] - nodes[j] if j != i else 1.0
                below *= nodes[i] - nodes[j] if j != i else 1.0
            out[at, i] = above / below
    return out
