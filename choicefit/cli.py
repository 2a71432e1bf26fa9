"""The ``choicefit`` command. Heavy imports wait until the arguments have been read."""

import argparse
import io
import re
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

import choicefit
from choicefit.errors import InputError

_FAMILIES = (
    "ddm, lba, race, rtcon, rtcon2, lca, levy, gddm, angle, dmc, ssp, sdt, dpsd, mixture-sdt, 2ht, "
    "or a custom family's .py file"
)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _counts(flags: list[str]) -> list[str] | dict[str, list[str]]:
    stimuli = {name.strip(): _names(rest) for name, _, rest in (f.rpartition("=") for f in flags)}
    if len(stimuli) < len(flags) or ("" in stimuli and len(flags) > 1):
        raise InputError("Give --count once, or once for each stimulus as STIMULUS=COLUMNS.")
    return stimuli.get("", stimuli)


def _range(text: str) -> tuple[float | None, ...]:
    try:
        low, high = (float(end) if end else None for end in _names(text))
    except ValueError:
        raise argparse.ArgumentTypeError("write it as LOW,HIGH in seconds, such as 0.2,3") from None
    return low, high


def _drift_sum(text: str) -> float | str:
    return text if text == "free" else float(text)


def _trial_counts(text: str) -> list[int]:
    return [int(count) for count in _names(text)]


def _add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--family", help=f"{_FAMILIES}; default: ddm")
    add("--responses", type=_names, metavar="A,B", help="labels in order; default: sorted")
    _add_formulas(add)


def _add_formulas(add: Callable[..., object]) -> None:
    add("--model", metavar="FILE", help="a TOML file, in place of the other flags for the model")
    add("-f", "--formula", action="append", help="such as 'v ~ stimulus'; may be repeated")
    add(
        "--prior", action="append", help="such as 'v=norm(0, 2)', from scipy.stats; may be repeated"
    )
    add("--drift-sum", type=_drift_sum, help="a number or 'free': the two drifts add up to it")


def _add_trials(add: Callable[..., object]) -> None:
    """The flags that apply both to data and to a design."""
    add("--participant", type=_names, metavar="COLUMNS", help="what identifies a person")
    add(
        "--stimulus",
        metavar="COLUMN",
        help="drift or strength varies by it, unless a formula differs",
    )
    add("--where", metavar="FILTER", help="rows to keep, such as \"block > 0 and key != 'x'\"")
    add("--accuracy-coded", action="store_true", help="responses are wrong or right, so no bias")
    add(
        "--rt-range", type=_range, metavar="LOW,HIGH", help="seconds; keep only these, renormalised"
    )
    add("--deadline", type=float, metavar="SECONDS", help="censor trials with no response by then")


def _add_withheld(add: Callable[..., object]) -> None:
    add("--withheld", metavar="LABEL", help="go/no-go: the response given by not responding")


def _add_model_and_data(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    add = parser.add_argument_group("data").add_argument
    add("--rt", metavar="COLUMN", help="default: rt")
    add("--response", metavar="COLUMN", help="default: response")
    add("--confidence", metavar="COLUMN", help="of two-stage ratings: how sure the response was")
    add("--confidence-levels", type=_names, metavar="A,B", help="least sure first; default: sorted")
    add("--columns", type=_names, metavar="NAMES", help="all of them, for a file without a header")
    _add_trials(add)
    _add_withheld(add)
    add("--pool", action="store_true", help="fit everyone's trials as those of one person")
    add(
        "--count",
        action="append",
        metavar="COLUMNS",
        help="frequencies: one column, one for each response, or STIMULUS=COLUMNS repeated",
    )
    add("--missing", type=_names, action="extend", metavar="CODES", help="codes for no response")
    add("--rt-unit", choices=["s", "ms"], help="default: decided by the median RT")


def _add_model_and_design(parser: argparse.ArgumentParser) -> Callable[..., object]:
    parser.add_argument(
        "design", nargs="?", help="a table with a row for each trial; or use --factor"
    )
    _add_model(parser)
    add = parser.add_argument_group("design").add_argument
    add("--factor", action="append", metavar="NAME=A,B", help="its levels; may be repeated")
    _add_trials(add)
    _add_withheld(add)
    add = parser.add_argument_group("simulation").add_argument
    add("--set", action="append", metavar="NAME=VALUE", help="such as 'v[s=old]=1' or 'c=-1,0,1'")
    add("--truths", metavar="FILE", help="a table of values or a saved fit; default: the priors")
    add("--seed", type=int, help="makes it repeatable")
    return add


def _add_simulate(parser: argparse.ArgumentParser) -> None:
    add = _add_model_and_design(parser)
    add("--trials", type=int, help="in each cell; default: as in the design, or 100")
    add("--people", type=int, help="default: one for each set of values")
    add("--out", type=Path, metavar="FILE", help="a CSV file; default: print the table")
    add("--overwrite", action="store_true", help="replace that file")


def _add_recover(parser: argparse.ArgumentParser) -> None:
    add = _add_model_and_design(parser)
    add("--trials", type=_trial_counts, metavar="N,M", help="in each cell; a list tries each")
    add("-n", "--n", type=int, help="how many people to simulate; default: 100")
    add("--generator", metavar="FILE", help="a model file, of any family, to simulate from")
    _add_fitting(parser, 500)
    _add_output(parser, "the tables and a report")


def _add_fitting(parser: argparse.ArgumentParser, draws: int) -> Callable[..., object]:
    add = parser.add_argument_group("fitting").add_argument
    add("--method", choices=["auto", "npe", "demcmc", "ml", "chi2", "g2"], help="default: auto")
    add("--network", metavar="FILE", help="a network from 'choicefit train'")
    add("--draws", type=int, help=f"for each participant; default: {draws}")
    add("--jobs", type=int, help="cores to use; default: all")
    add("--cluster", metavar="ADDRESS", help="a Dask scheduler, on which to fit people instead")
    add("--progress", metavar="FILE", help="keep finished work there; default: in --out")
    return add


def _add_output(parser: argparse.ArgumentParser, what: str) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FOLDER", help=f"write {what} there")
    add("--overwrite", action="store_true", help="replace earlier results in that folder")
    add("--quiet", action="store_true", help="no notes on the data and no progress bar")


def _add_fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", help="a table of trials; or a folder or quoted glob, of one file a person"
    )
    _add_model_and_data(parser)
    add = _add_fitting(parser, 2000)
    add(
        "--quantiles",
        type=_names,
        metavar="COLUMNS",
        help="such as q10,q50,q90: the data are a table of RT quantiles, with --count",
    )
    add("--hierarchical", action="store_true", help="fit everyone together, with a population")
    add(
        "--population",
        choices=["normal", "truncated", "osth2017"],
        help="how people vary in a hierarchical fit; default: normal and correlated",
    )
    add("--sd-prior", action="append", help="for an SD between people, such as 'a=expon(0, 0.2)'")
    add(
        "--shared",
        type=_names,
        action="extend",
        metavar="NAMES",
        help="parameters with one value for everyone",
    )
    add(
        "--hypothesis",
        action="append",
        metavar="STATEMENT",
        help="about the population, such as 'a[task=x] > a[task=y]'; may be repeated",
    )
    add("--minutes", type=float, help="a time budget; the fit fails its checks if it is too short")
    add("--derive", action="append", metavar="FORMULA", help="such as 'gap = v[s=old] - v[s=new]'")
    add("--seed", type=int, help="makes the fit repeatable")
    _add_output(parser, "the fit, its tables and a report")


def _add_compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("fits", nargs="+", metavar="[NAME=]FIT", help="a saved fit, or a folder from 'fit --out'")
    add("--jobs", type=int, help="threads; default: one for each core")
    _add_output(parser, "the tables and a report")


def _add_validate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", help="a table of trials; default: simulate the family")
    _add_model_and_data(parser)
    add = parser.add_argument_group("validation").add_argument
    add("--people", type=int, help="how many participants, from the first; default: 3")
    add("--network", metavar="FILE", help="a network from 'choicefit train'")
    add("--draws", type=int, help="for each fit; default: 2000")
    add("--seed", type=int, help="default: 0")
    _add_output(parser, "the table and a plot of overlaid posteriors")


def _add_train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("family", nargs="?", help=_FAMILIES)
    add("--out", metavar="FILE", help="default: FAMILY.safetensors")
    add(
        "--responses",
        type=_names,
        metavar="N",
        help="how many, or their labels in order; default: 2, or 6 for rtcon and rtcon2",
    )
    add("--recipe", help="quick (default on a CPU), long, or full (default on a GPU)")
    add("--minutes", type=float, help="a time budget, to which the recipe is shortened")
    add("--start", metavar="FILE", help="a network to train further")
    add("--device", choices=["cpu", "cuda"], help="default: cuda if it is there")
    add("--seed", type=int, help="default: 0")
    add("--designs", type=int, help="simulated designs to measure the network on; default: 96")
    add("--overwrite", action="store_true", help="replace an existing network")
    add("--quiet", action="store_true", help="no progress bar")
    add = parser.add_argument_group("one network for a model and a design").add_argument
    add("--design", metavar="FILE", help="a table with a row for each trial; or use --factor")
    add("--factor", action="append", metavar="NAME=A,B", help="its levels; may be repeated")
    add("--trials", type=_trial_counts, metavar="FEWEST,MOST", help="in a cell")
    _add_formulas(add)
    _add_trials(add)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("choicefit", description=choicefit.__doc__)
    parser.add_argument("--version", action="version", version=choicefit.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        # Flags that are not given are left out, so the defaults are those of the functions.
        return commands.add_parser(
            name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS
        )

    _add_fit(command("fit", "fit a model to each participant in a file of trials"))
    _add_compare(command("compare", "rank fits of the same trials by WAIC and PSIS-LOO"))
    _add_simulate(command("simulate", "make a table of trials from a model"))
    _add_recover(command("recover", "simulate and fit many people, to see what a design recovers"))
    demo = command("demo", "simulate an experiment, fit it, and show estimates beside the truth")
    demo.add_argument("--seed", type=int, default=1, help="default: 1")
    _add_validate(command("validate", "compare the network, raw and corrected, with DE-MCMC"))
    _add_train(
        command("train", "train networks for a family or a design, on a GPU if there is one")
    )
    return parser


def _attach_negative_values(words: Sequence[str]) -> list[str]:
    """Join ``--responses -1,1``, whose value argparse would take for a flag."""
    joined: list[str] = []
    for word in words:
        if re.match(r"-\d", word) and joined and re.fullmatch(r"--[\w-]+", joined[-1]):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 2 for bad input, and 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that the terminal lacks is no error
        sys.stdout.reconfigure(errors="backslashreplace")
    words = _attach_negative_values(sys.argv[1:] if argv is None else argv)
    arguments = vars(_parser().parse_args(words))
    try:
        if arguments.pop("pool", False) and arguments.setdefault("participant", False):
            raise InputError("Give --participant or --pool, not both.")
        if "count" in arguments:
            arguments["count"] = _counts(arguments["count"])
        getattr(import_module("choicefit.commands"), arguments.pop("command"))(arguments)
    except (InputError, OSError) as error:
        print(f"choicefit: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("choicefit: interrupted", file=sys.stderr)
        return 130
    return 0
