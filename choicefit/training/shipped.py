"""Train every shipped network again: ``python -m choicefit.training.shipped FOLDER [NAME ...]``.

Each is a separate run, of eight minutes at most. Those that FOLDER has already are skipped, and
an interrupted one goes on from its checkpoint.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from choicefit.errors import InputError, unknown
from choicefit.networks.storage import PRETRAINED
from choicefit.training.train import train

_MINUTES = 8.0
# These have no card until their networks are shipped.
_DIFFUSIONS = ("gddm", "angle", "dmc", "ssp")


def main(argv: Sequence[str] | None = None) -> None:
    cards = {x.stem: json.loads(x.read_text("utf-8")) for x in sorted(PRETRAINED.glob("*.json"))}
    cards = {name: {"family": name, "accuracy": {}} for name in _DIFFUSIONS} | cards
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(cards)}; default: all")
    parser.add_argument("--recipe", default="full")
    parser.add_argument("--minutes", type=float, default=_MINUTES)
    given = parser.parse_args(argv)
    try:
        for name in given.names or cards:
            if name not in cards:
                raise unknown("network", name, cards)
            if (out := given.folder / f"{name}.safetensors").exists():
                continue
            old, count = cards[name], cards[name].get("decision_sizes", {}).get("responses")
            new = train(
                old["family"], out, responses=count, recipe=given.recipe, minutes=given.minutes
            )
            # A card's first figure is its efficiency or, without a likelihood, its coverage.
            figure = next(key for key in new["accuracy"] if key != "method")
            before, now = (card["accuracy"].get(figure) for card in (old, new))
            print(f"{name}: {figure.replace('_', ' ')} {now}, where the shipped one has {before}.")
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
