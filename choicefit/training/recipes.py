"""How large a network is and how long it trains."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """A network's size and its training schedule."""

    width: int
    blocks: int
    components: int
    steps: int
    batch: int
    reuse: int
    """How often each simulated cell is seen, on average."""
    pool: int
    """How many of the latest cells a batch is drawn from."""
    learning_rate: float


RECIPES = {
    "quick": Recipe(128, 3, 8, 8_000, 2048, 4, 250_000, 4e-3),
    "long": Recipe(256, 4, 12, 40_000, 4096, 6, 1_000_000, 2e-3),
    "full": Recipe(384, 5, 16, 30_000, 16_384, 6, 4_000_000, 2e-3),
}
