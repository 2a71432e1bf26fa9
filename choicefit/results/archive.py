"""A fit as one netCDF file, in ArviZ's layout. docs/saving.md describes the format."""

import json
import os
import re
import subprocess
import sys
import zlib
from dataclasses import replace
from importlib.metadata import version
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from choicefit import files
from choicefit.compiled import Array
from choicefit.data.labels import text
from choicefit.errors import InputError
from choicefit.files import File
from choicefit.hierarchy.moments import Moment
from choicefit.hierarchy.summary import GroupFit
from choicefit.model.outputs import Label
from choicefit.model.population import Population
from choicefit.networks.neural_likelihood import Weights
from choicefit.results import records
from choicefit.results.estimates import Estimates

if TYPE_CHECKING:
    import xarray

# The clock starts after the imports, which are slow on a network drive, and again for each item.
# Numbers are not read, since no value of theirs can harm HDF5, so an item takes milliseconds.
_READ_STRUCTURE = """
import faulthandler, sys, h5py

def read(name, item):
    faulthandler.dump_traceback_later(5, exit=True)
    dict(item.attrs)
    if isinstance(item, h5py.Dataset) and item.dtype.hasobject:
        item[()]

with h5py.File(sys.argv[1], "r", locking=False) as file:
    read("/", file)
    file.visititems(read)
"""

FORMAT = 3
"""Raise this, and migrate older files in ``load``, whenever a file's contents change meaning."""

_ENGINE: Final = "h5netcdf"
_ARRAYS = ("values", "correlations", "priors")
_GROUPS = ("posterior", "observed_data", "group_priors", "likelihood_network")
_NETWORK_AXES = {
    "prior": ("moment", "input"),
    "entry": ("unit", "input"),
    "middle": ("middle_layer", "unit", "source"),
    "biases": ("layer", "unit"),
    "head": ("network", "response", "output", "term"),
}


def _check_structure(path: Path) -> None:
    """HDF5 can crash, or loop for ever, on a damaged file. So another process reads it first."""
    command = [sys.executable, "-P", "-c", _READ_STRUCTURE, str(path)]
    same_packages = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    if subprocess.run(command, input=b"", capture_output=True, env=same_packages).returncode:
        raise ValueError("it is damaged, cut short, or another kind of file")


def _checksum(tree: "xarray.DataTree") -> str:
    """That of the contents and not of the bytes, so it survives being saved again by xarray.

    Groups that a user has added are left out.
    """
    total = zlib.crc32(tree.attrs["choicefit"].encode())
    for group in (tree.children[name] for name in _GROUPS if name in tree.children):
        for name in sorted(group.variables, key=str):
            values = group[str(name)].to_numpy()
            total = zlib.crc32(f"{name}{values.shape}".encode(), total)
            if values.dtype.kind in "biuf":  # NaNs have many bit patterns
                content = np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes()
            else:
                content = "\n".join(map(str, values.flat)).encode()
            total = zlib.crc32(content, total)
    return f"{total:08x}"


class _Variables:
    """ArviZ has a variable for each parameter, with its conditions along an axis."""

    def __init__(self, chains: int, draws: int) -> None:
        self._shape = chains, draws // chains
        self.data: dict[str, Any] = {}
        self.coords: dict[str, Any] = {"chain": range(chains), "draw": range(draws // chains)}

    def add(self, name: str, conditions: list[str], values: Array, axes: list[str]) -> str:
        """Store values (draws, ..., conditions), under the nearest name that netCDF allows."""
        name = re.sub(r"\W", "_", name)
        while {name, f"{name}_condition"} & {*self.data, *self.coords, "participant"}:
            name += "_"
        values, axes = values.reshape(*self._shape, *values.shape[1:]), ["chain", "draw", *axes]
        if conditions == [""]:
            self.data[name] = axes, values[..., 0]
        else:
            self.data[name] = [*axes, f"{name}_condition"], values
            self.coords[f"{name}_condition"] = conditions
        return name


def shared_chains(fit: Estimates) -> int:
    """How many chains everyone's draws lie in, or 1 if people differ in that."""
    chains, *others = {person.chains for person in fit._fitted_people}
    return 1 if others else chains


def _posterior(fit: Estimates) -> tuple[_Variables, dict[str, Any]]:
    """The variables, and for each value the variable that holds it and its index there."""
    people, draws, chains = fit._fitted_people, fit._draw_count, shared_chains(fit)
    variables = _Variables(1 if draws % chains else chains, draws)  # no draw may be lost
    places: dict[str, list[Any]] = {"people": [], "group": []}
    variables.coords["participant"] = [text(person.participant) for person in people]
    labels = dict.fromkeys(label for person in people for label in person.labels)
    for name in dict.fromkeys(label.parameter for label in labels):
        index = {label: j for j, label in enumerate(x for x in labels if x.parameter == name)}
        values = np.full((draws, len(people), len(index)), np.nan)
        for i, person in enumerate(people):
            for label, column in zip(person.labels, person.values.T, strict=True):
                if label in index:
                    values[:, i, index[label]] = column
        stored = variables.add(name, [label.condition for label in index], values, ["participant"])
        places["people"] += [[*label, stored, j] for label, j in index.items()]
    if not (group := fit.group):
        return variables, places
    keys = [(x.parameter, x.statistic) for x in group.names]
    for name, statistic in dict.fromkeys(keys):
        chosen = [i for i, key in enumerate(keys) if key == (name, statistic)]
        conditions = [group.names[i].condition for i in chosen]
        stored = variables.add(f"group_{statistic}_{name}", conditions, group.values[:, chosen], [])
        places["group"] += [[i, stored, j] for j, i in enumerate(chosen)]
    if group.correlations is not None:
        pairs = [f"{a} & {b}" for a, b in combinations(group.correlated, 2)]
        stored = variables.add("group_link_correlation", pairs, group.correlations, [])
        places["correlations"] = [stored]
    return variables, places


def _networks(fit: Estimates) -> tuple[dict[str, Any], list[int | None]]:
    """The likelihood networks, which differ only in their last layers, and each person's number."""
    distinct = {x.network.head.tobytes(): x.network for x in fit.people if x.network}
    numbers = {key: i for i, key in enumerate(distinct)}
    places = [numbers[x.network.head.tobytes()] if x.network else None for x in fit.people]
    if not (networks := [*distinct.values()]):
        return {}, places
    stacked = networks[0]._replace(head=np.stack([network.head for network in networks]))
    return {name: (_NETWORK_AXES[name], x) for name, x in stacked._asdict().items()}, places


def _network_at(tree: "xarray.DataTree", place: int) -> Weights:
    stored = tree["likelihood_network"]
    stacked = Weights(*(stored[name].to_numpy() for name in Weights._fields))
    return stacked._replace(head=stacked.head[place])


def to_tree(fit: Estimates) -> "xarray.DataTree":
    """The fit as ArviZ's groups, with all that is not an array as JSON in the root's attributes."""
    import xarray  # a quarter of a second, which most fits need not wait for

    (variables, places), (trials, arrays) = _posterior(fit), records.of_trials(fit.trials)
    networks, places["networks"] = _networks(fit)
    group = fit.group and {name: x for name, x in vars(fit.group).items() if name not in _ARRAYS}
    if fit.group and group and (choices := fit.group.choices):
        group["choices"] = {"truncated": choices.truncated, "shared": choices.shared}
    record = {
        "model": records.of_model(fit.model),
        "trials": trials,
        "people": list(map(records.of_person, fit.people)),
        "group": group,
        "places": places,
        "seed": fit.seed,
    }
    observed = {name: (("trial", "level")[: x.ndim], x) for name, x in arrays.items()}
    tree = xarray.DataTree()
    tree["posterior"] = xarray.Dataset(variables.data, variables.coords)
    tree["observed_data"] = xarray.Dataset(observed)
    if fit.group and (priors := fit.group.priors) is not None:
        tree["group_priors"] = xarray.Dataset({"quantiles": (("parameter", "score"), priors)})
    if networks:
        tree["likelihood_network"] = xarray.Dataset(networks)
    tree.attrs = {"choicefit_format": FORMAT, "choicefit_version": version("choicefit")}
    tree.attrs["choicefit"] = json.dumps(record, default=files.plain)
    tree.attrs["choicefit_checksum"] = _checksum(tree)
    return tree


def save(fit: Estimates, path: Path, overwrite: bool) -> None:
    # A loaded fit may go back to its person file, since it holds all that the file did.
    inputs = [x for x in fit.inputs if x != fit.loaded_from]
    files.write(path, to_tree(fit).to_netcdf(engine=_ENGINE), overwrite, inputs)


def _from_tree[AnyFit: Estimates](tree: "xarray.DataTree", kind: type[AnyFit]) -> AnyFit:
    record = json.loads(tree.attrs["choicefit"])
    stored = {name: x.to_numpy() for name, x in tree["posterior"].data_vars.items()}
    count, people = tree["posterior"].sizes["chain"] * tree["posterior"].sizes["draw"], []
    places = {(name, condition): at for name, condition, *at in record["places"]["people"]}
    total, place = tree["posterior"].sizes["participant"], 0
    numbers = record["places"].get("networks", [None] * len(record["people"]))  # from format 3 on
    networks = {i: _network_at(tree, i) for i in {*numbers} - {None}}
    for person, number in zip(record["people"], numbers, strict=True):
        at = [places[tuple(label)] for label in person["labels"]]
        columns = [stored[name].reshape(count, total, -1)[:, place, j] for name, j in at]
        values = np.column_stack(columns or [np.empty((0, 0))])
        people.append(records.to_person(person, values, networks.get(number)))
        place += person["fitted"]
    if group := record["group"]:
        at = sorted(record["places"]["group"])
        group |= {name: np.array(group[name], dtype=float) for name in ("ess", "rhat")}
        group["values"] = np.column_stack([stored[x].reshape(count, -1)[:, j] for _, x, j in at])
        # Format 1 has none of the rest: its population was independent, and kept no priors.
        for name in record["places"].get("correlations", []):
            group["correlations"] = stored[name].reshape(count, stored[name].shape[-1])
        if group.get("choices"):
            group["choices"] = Population(**group["choices"])
            group["priors"] = tree["group_priors"]["quantiles"].to_numpy()
        group["correlated"] = [Label(*label) for label in group.get("correlated", [])]
        group = GroupFit(**group | {"names": [Moment(*name) for name in group["names"]]})
    arrays = {str(name): x.to_numpy() for name, x in tree["observed_data"].variables.items()}
    trials = records.to_trials(record["trials"], arrays)
    return kind(records.to_model(record["model"]), trials, people, group, record["seed"])


def load[AnyFit: Estimates](path: File, kind: type[AnyFit]) -> AnyFit:
    """The saved fit, as an instance of `kind`."""
    import xarray

    if not (path := Path(path).expanduser()).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        _check_structure(path := path.resolve())
        with xarray.open_datatree(path, engine=_ENGINE) as tree:
            if tree.attrs["choicefit_format"] > FORMAT:
                raise ValueError(f"it needs choicefit {tree.attrs['choicefit_version']} or later")
            # Format 1 has no checksum.
            if tree.attrs.get("choicefit_checksum") not in (None, _checksum(tree)):
                raise ValueError("it is damaged, since its contents do not match its checksum")
            return replace(_from_tree(tree, kind), inputs=(path,), loaded_from=path)
    except (OSError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole fit saved by choicefit: {error!s}") from None
