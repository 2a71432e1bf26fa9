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
    couplings: int
    truth: Stage
    shape: Stage


RECIPES = {
    "quick": Recipe(
        128, 3, 4, 4, Stage(5_000, 1024, 4, 250_000, 5e-3), Stage(2_000, 512, 6, 20_000, 8e-4)
    ),
    "long": Recipe(
        224, 4, 4, 6, Stage(16_000, 2048, 5, 600_000, 3e-3), Stage(10_000, 512, 6, 40_000, 7e-4)
    ),
    "full": Recipe(
        384,
        5,
        4,
        6,
        Stage(15_000, 16_384, 6, 4_000_000, 2e-3),
        Stage(15_000, 8192, 12, 1_000_000, 8e-4),
    ),
}
