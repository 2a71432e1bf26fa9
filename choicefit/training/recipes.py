"""How large the networks are and how long they train."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """The schedule for one network."""

    steps: int
    batch: int
    reuse: int
    """How often each simulated cell is seen, on average."""
    pool: int
    """How many of the latest cells a batch is drawn from."""
    learning_rate: float


@dataclass(frozen=True)
class Recipe:
    """The posterior network's size, and a stage for it and for the likelihood network."""

    width: int
    blocks: int
    components: int
    couplings: int
    posterior: Stage
    decisions: Stage


RECIPES = {
    "quick": Recipe(
        128, 3, 4, 4, Stage(3_000, 1024, 8, 200_000, 5e-3), Stage(30_000, 1024, 4, 200_000, 1e-2)
    ),
    "long": Recipe(
        160, 3, 4, 4, Stage(6_000, 1024, 6, 300_000, 4e-3), Stage(150_000, 1024, 3, 300_000, 7e-3)
    ),
    "full": Recipe(
        160,
        3,
        4,
        4,
        Stage(10_000, 16_384, 10, 4_000_000, 3e-3),
        Stage(60_000, 32_768, 4, 4_000_000, 7e-3),
    ),
}
