"""Networks on disk: safetensors, with the card in the file's metadata."""

import json
import math
import os
import re
import warnings
import zlib
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from choicefit import files
from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.networks.likelihood import LikelihoodNetwork, LikelihoodSizes
from choicefit.networks.posterior import PosteriorNetwork, Sizes
from choicefit.networks.views import view_of

FORMAT = 3
"""Raise this, and migrate older files, whenever the features or the layers change meaning.

Format 3 adds the networks of designs. A family's networks are the same in formats 2 and 3.
"""

PRETRAINED = Path(__file__).parent.parent / "pretrained"
_DECISIONS = "decisions."
_UNREADABLE = OSError, SafetensorError, LookupError, TypeError, ValueError, RuntimeError


@dataclass(frozen=True)
class Trained:
    """The posterior network of a family or of a design, its card, and any likelihood network."""

    network: PosteriorNetwork
    card: dict[str, Any]
    decisions: LikelihoodNetwork | None = None
    """The likelihood network. Designs, and families without response times, have none."""

    @property
    def design(self) -> dict[str, Any] | None:
        """What a design's network was trained for. See ``networks.designs``."""
        return self.card.get("design")


def shape_for(family: Family) -> tuple[int, int]:
    """How many features and targets the family's network has."""
    return view_of(family).size(family.training_family.responses), len(family.training_family.axes)


def _halved(network: PosteriorNetwork) -> dict[str, torch.Tensor]:
    return {name: x.half() if x.ndim > 1 else x for name, x in network.state_dict().items()}


def as_saved(trained: Trained) -> Trained:
    """The same networks, frozen, and rounded as their file will round them."""
    trained.network.requires_grad_(False).load_state_dict(_halved(trained.network))
    if trained.decisions:
        trained.decisions.requires_grad_(False)
    return trained


def _checksum(card: str, tensors: dict[str, torch.Tensor]) -> str:
    total = zlib.crc32(card.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].numpy().tobytes(), total)
    return f"{total:08x}"


def save(trained: Trained, path: Path) -> dict[str, Any]:
    """Write the weights to ``path``, and a readable copy of the card beside them. Returns it."""
    tensors = _halved(trained.network)
    card = {"format": FORMAT, **trained.card, "sizes": asdict(trained.network.sizes)}
    if trained.decisions:  # half precision would add to its error
        tensors |= trained.decisions.state_dict(prefix=_DECISIONS)
        card["decision_sizes"] = asdict(trained.decisions.sizes)
    text = json.dumps(card, indent=2) + "\n"
    text = re.sub(r"\[[\s\d.,e-]+\]", lambda numbers: json.dumps(json.loads(numbers[0])), text)
    about = {"card": text, "checksum": _checksum(text, tensors)}
    files.write(path, safetensors.torch.save(tensors, about))
    files.write(path.with_suffix(".json"), text.encode("utf-8"))
    return card


def _check_for_cells(card: dict[str, Any], family: Family) -> None:
    sizes, responses = Sizes(**card["sizes"]), family.training_family.responses
    if (sizes.features, sizes.targets) != shape_for(family):
        raise ValueError(f"its sizes do not match those for {responses} responses")
    priors = [
        card["prior"][family.training_family.slots[slot].name]
        for slot, _ in family.training_family.axes
    ]
    if not all(math.isfinite(x["mean"]) and x["sd"] > 0 for x in priors) or card["trials"][1] < 1:
        raise ValueError("its card is damaged")
    if family.timed and "decision_sizes" not in card:
        raise ValueError("it has no likelihood network, so train it again")


def _restored(card: dict[str, Any], state: dict[str, torch.Tensor], family: Family) -> Trained:
    if card["format"] > FORMAT:
        raise ValueError("it was written by a newer choicefit")
    design, sizes = card.get("design"), Sizes(**card["sizes"])
    if card["family"] != (family if design else family.training_family).name:
        raise ValueError(f"it was trained for {card['family']}")
    if mismatch := family.mismatch(card.get("declaration")):
        raise ValueError(mismatch)
    if not design:
        _check_for_cells(card, family)
    elif design["responses"] != family.responses:
        raise ValueError(f"it was trained for {design['responses']} responses")
    if not all(x.isfinite().all() for x in state.values()):
        raise ValueError("some weights are not finite")
    with torch.random.fork_rng(devices=[]):  # building layers must not use up the user's seed
        network, second = PosteriorNetwork(sizes), card.get("decision_sizes")
        decisions = second and LikelihoodNetwork(LikelihoodSizes(**second))
    if decisions:
        weights = {name: state.pop(_DECISIONS + name) for name in decisions.state_dict()}
        decisions.requires_grad_(False).load_state_dict(weights)
    network.load_state_dict(state)
    return Trained(network.eval().requires_grad_(False), card, decisions)


def load(path: str | os.PathLike[str], family: Family) -> Trained:
    """Read a network, and check that it is whole and belongs to ``family``."""
    try:
        with safe_open(Path(path).expanduser(), "pt") as file:
            about = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        # Earlier releases wrote no checksum.
        if about.get("checksum") not in (None, _checksum(about["card"], tensors)):
            raise ValueError("it is damaged, since its contents do not match its checksum")
        card = json.loads(about["card"])
        trained = _restored(card, {name: x.float() for name, x in tensors.items()}, family)
    except _UNREADABLE as error:
        raise InputError(f"{path} is not a usable {family.name} network: {error}") from None
    if "declaration" in card and "covering" not in card["declaration"]:
        warnings.warn(
            f"{path} is from an earlier version, so a change to the simulator in only part of its "
            "prior may go unnoticed. If you have changed it, train again.",
            stacklevel=2,
        )
    return trained


@lru_cache(maxsize=16)
def _loaded(path: Path, family: Family, version: Any) -> Trained:
    return load(path, family)


def cached(path: str | os.PathLike[str], family: Family) -> Trained:
    """``load``, once for each version of the file."""
    path = Path(path).expanduser().absolute()
    version = (os.path.getmtime(path), os.path.getsize(path)) if os.path.exists(path) else None
    return _loaded(path, family, version)


def shipped_name(family: Family) -> str:
    """The stem of a shipped network's files, such as ``lba`` or ``rtcon2-6``."""
    name, responses = family.training_family.name, family.training_family.responses
    return name if responses == 2 else f"{name}-{responses}"


def shipped(family: Family) -> Trained | None:
    """The network that comes with the package, if there is one for this number of responses."""
    path = PRETRAINED / f"{shipped_name(family)}.safetensors"
    return cached(path, family.training_family) if path.exists() else None
