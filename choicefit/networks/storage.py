"""Networks on disk: safetensors in half precision, with the card in the file's metadata."""

import json
import os
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.networks.network import CellNetwork, Sizes
from choicefit.networks.views import view_of

FORMAT = 1
"""Raise this, and migrate older files, whenever the features or the layers change meaning."""

PRETRAINED = Path(__file__).parent.parent / "pretrained"


@dataclass(frozen=True)
class Trained:
    """A network and its card, which holds the training prior that composition divides by."""

    network: CellNetwork
    card: dict[str, Any]


def shape_for(family: Family) -> tuple[int, int]:
    """How many features and targets the family's network has."""
    return view_of(family).size(family.taught.responses), len(family.taught.axes)


def save(trained: Trained, path: Path) -> None:
    """Write the weights to ``path``, and a readable copy of the card beside them."""
    state = trained.network.state_dict()
    tensors = {name: x.half() if x.ndim > 1 else x for name, x in state.items()}
    card = {"format": FORMAT, **trained.card, "sizes": asdict(trained.network.sizes)}
    text = json.dumps(card, indent=2) + "\n"
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(safetensors.torch.save(tensors, {"card": text}))
    partial.replace(path)
    path.with_suffix(".json").write_text(text, encoding="utf-8")


def load(path: str | os.PathLike[str], family: Family) -> Trained:
    """Read a network, and check that it is whole and belongs to ``family``."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            card = json.loads(file.metadata()["card"])
            state = {name: file.get_tensor(name).float() for name in file.keys()}  # noqa: SIM118
        if card["format"] > FORMAT:
            raise ValueError("it was written by a newer choicefit")
        if card["family"] != family.taught.name:
            raise ValueError(f"it was trained for {card['family']}")
        sizes, responses = Sizes(**card["sizes"]), family.taught.responses
        if (sizes.features, sizes.targets) != shape_for(family):
            raise ValueError(f"its sizes do not match those for {responses} responses")
        if not all(x.isfinite().all() for x in state.values()):
            raise ValueError("some weights are not finite")
        with torch.random.fork_rng(devices=[]):  # building layers must not use up the user's seed
            network = CellNetwork(sizes)
        network.load_state_dict(state)
    except (
        OSError,
        safetensors.SafetensorError,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as e:
        raise InputError(f"{path} is not a usable {family.name} network: {e}") from None
    return Trained(network.eval().requires_grad_(False), card)


@lru_cache(maxsize=16)
def _loaded(path: Path, family: Family, version: Any) -> Trained:
    return load(path, family)


def cached(path: str | os.PathLike[str], family: Family) -> Trained:
    """``load``, once for each version of the file."""
    version = (os.path.getmtime(path), os.path.getsize(path)) if os.path.exists(path) else None
    return _loaded(Path(path).absolute(), family, version)


def shipped(family: Family) -> Trained | None:
    """The network that comes with the package, if there is one for this number of responses."""
    taught = family.taught
    path = (
        PRETRAINED / f"{taught.name}{taught.responses if taught.responses > 2 else ''}.safetensors"
    )
    return cached(path, taught) if path.exists() else None
