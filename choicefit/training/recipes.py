"""How large a network is and how long it trains."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """The schedule for one objective."""

    steps: int
    batch: int
    reuse: int
    """How often each simulated cell is seen, on average."""
    pool: int
    """How many of the latest cells a batch is drawn from."""
    learning_rate: float


@dataclass(frozen=True)
class Recipe:
    """A network's size, and its two stages (see ``training.objectives``)."""

    width: int
    blocks: int
    components: int
    truth: Stage
    shape: Stage


RECIPES = {
    "quick": Recipe(
        128, 3, 8, Stage(6_000, 2048, 4, 250_000, 4e-3), Stage(3_000, 1024, 6, 50_000, 1e-3)
    ),
    "long": Recipe(
        256, 4, 12, Stage(40_000, 4096, 6, 1_000_000, 2e-3), Stage(18_000, 1024, 6, 100_000, 6e-4)
    ),
    "full": Recipe(
        384,
        5,
        16,
        Stage(20_000, 16_384, 6, 4_000_000, 2e-3),
        Stage(15_000, 8192, 12, 1_000_000, 8e-4),
    ),
}
