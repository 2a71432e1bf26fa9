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
    decisions: Stage | None = None
    coupling_width: int = 32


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


DESIGN_RECIPES = {
    "quick": Recipe(80, 2, 3, 4, Stage(12_000, 1024, 12, 400_000, 5e-3), coupling_width=16),
    "long": Recipe(128, 3, 4, 4, Stage(100_000, 1024, 8, 1_000_000, 3e-3), coupling_width=24),
    "full": Recipe(256, 3, 4, 4, Stage(30_000, 8192, 6, 2_000_000, 2e-3)),
}
"""For the network of a design, which is a posterior network alone."""
