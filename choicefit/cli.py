"""The ``choicefit`` command. Heavy imports wait until the arguments have been read."""

import argparse
import io
import json
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import choicefit
from choicefit.errors import InputError, unknown


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _range(text: str) -> tuple[float | None, ...]:
    try:
        low, high = (float(end) if end else None for end in _names(text))
    except ValueError:
        raise argparse.ArgumentTypeError("write it as LOW,HIGH in seconds, such as 0.2,3") from None
    return low, high


def _prior(text: str) -> tuple[str, Any]:
    """``name=distribution(numbers)``, looked up in scipy.stats and never evaluated."""
    from scipy import stats

    unreadable = f"Cannot read the prior {text!r}. Write it like 'v=norm(0, 2)'."
    if not (parts := re.fullmatch(r"\s*([\w.]+)\s*[=~]\s*(\w+)\((.*)\)\s*", text)):
        raise InputError(unreadable)
    known = {name: x for name, x in vars(stats).items() if isinstance(x, stats.rv_continuous)}
    if parts[2] not in known:
        raise unknown("scipy.stats distribution", parts[2], known)
    arguments = [item.rpartition("=") for item in _names(parts[3]) if item]
    try:
        keywords = {name.strip(): float(value) for name, _, value in arguments if name}
        return parts[1], known[parts[2]](
            *(float(x) for name, _, x in arguments if not name), **keywords
        )
    except (TypeError, ValueError):
        raise InputError(unreadable) from None


def _fit(arguments: dict[str, Any]) -> None:
    from choicefit.analysis import tables

    model = choicefit.Model(
        arguments.pop("family"),
        *arguments.pop("formula", []),
        responses=arguments.pop("responses", None),
        priors=dict(map(_prior, arguments.pop("prior", []))),
    )
    out, overwrite = arguments.pop("out", None), arguments.pop("overwrite", False)
    if out:
        tables.reserve(out, overwrite)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Checks FAILED")  # the last line says so
        result = choicefit.fit(model, **arguments)
    try:
        if out:
            tables.write(result, out)
    finally:
        shown = map(tables.as_text, (result.summary(), result.checks))
        print("", *shown, result.verdict, sep="\n\n")


def _demo(arguments: dict[str, Any]) -> None:
    from choicefit.analysis import demo, tables

    print(
        f"Simulating a recognition experiment: 4 cells of {demo.TRIALS_PER_CELL} trials.\n"
        f"Fitting the diffusion model with {' and '.join(demo.FORMULAS)}.\n"
        "The first run compiles the kernels, which takes about half a minute.\n",
        flush=True,
    )
    result, table = demo.demo(arguments["seed"])
    print(tables.as_text(table), result.verdict, sep="\n\n")


def _train(arguments: dict[str, Any]) -> None:
    out = arguments.setdefault("out", f"{arguments['family']}.safetensors")
    card = choicefit.train(**arguments)
    print(json.dumps(card["accuracy"], indent=2), f"Wrote {out}. Use it with --network.", sep="\n")


def _add_fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a table of trials, or a quoted glob of one file a person")
    add = parser.add_argument_group("model").add_argument
    add("--family", default="ddm", help="default: ddm")
    add("-f", "--formula", action="append", help="such as 'v ~ stimulus'; may be repeated")
    add("--responses", type=_names, metavar="A,B", help="labels in the order 0, 1; default: sorted")
    add(
        "--prior", action="append", help="such as 'v=norm(0, 2)', from scipy.stats; may be repeated"
    )
    add = parser.add_argument_group("data").add_argument
    add("--rt", metavar="COLUMN", help="default: rt")
    add("--response", metavar="COLUMN", help="default: response")
    add("--participant", type=_names, metavar="COLUMNS", help="what identifies a person")
    add(
        "--stimulus",
        metavar="COLUMN",
        help="the drift varies by it, unless a formula says otherwise",
    )
    add("--count", type=_names, metavar="COLUMNS", help="frequencies of the rows")
    add("--where", metavar="FILTER", help="rows to keep, such as \"block > 0 and key != 'x'\"")
    add("--missing", type=_names, action="extend", metavar="CODES", help="codes for no response")
    add("--accuracy-coded", action="store_true", help="responses are wrong or right, so no bias")
    add("--rt-unit", choices=["s", "ms"], help="default: decided by the median RT")
    add(
        "--rt-range",
        type=_range,
        metavar="LOW,HIGH",
        help="seconds; drop other trials and renormalise",
    )
    add(
        "--deadline", type=float, metavar="SECONDS", help="censor trials without a response by then"
    )
    add = parser.add_argument_group("fitting").add_argument
    add("--method", choices=["auto", "npe", "demcmc", "ml"], help="default: auto")
    add("--hierarchical", action="store_true", help=argparse.SUPPRESS)
    add("--network", metavar="FILE", help="a network from 'choicefit train'")
    add("--draws", type=int, help="for each participant; default: 2000")
    add("--seed", type=int, help="makes the fit repeatable")
    add("--jobs", type=int, help="participants fitted at once; default: one for each core")
    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FOLDER", help="write the summary, checks and draws there")
    add("--overwrite", action="store_true", help="replace earlier results in that folder")
    add("--quiet", action="store_true", help="no notes on the data and no progress bar")


def _add_train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("family", help="such as ddm")
    add("--out", metavar="FILE", help="default: FAMILY.safetensors")
    add("--recipe", help="quick (default on a CPU), long, or full (default on a GPU)")
    add("--device", choices=["cpu", "cuda"], help="default: cuda if it is there")
    add("--seed", type=int, help="default: 0")
    add("--designs", type=int, help="simulated designs to measure the network on; default: 96")
    add("--overwrite", action="store_true", help="replace an existing network")
    add("--quiet", action="store_true", help="no progress bar")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("choicefit", description=choicefit.__doc__)
    parser.add_argument("--version", action="version", version=choicefit.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, purpose: str) -> argparse.ArgumentParser:
        # Flags that are not given are left out, so the defaults are those of the functions.
        sub = commands.add_parser(
            name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS
        )
        sub.set_defaults(run=run)
        return sub

    _add_fit(command("fit", _fit, "fit a model to each participant in a file of trials"))
    demo = command(
        "demo", _demo, "simulate an experiment, fit it, and show estimates beside the truth"
    )
    demo.add_argument("--seed", type=int, default=1, help="default: 1")
    _add_train(command("train", _train, "train a family's network"))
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
        arguments.pop("run")(arguments)
    except (InputError, OSError) as error:
        print(f"choicefit: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("choicefit: interrupted", file=sys.stderr)
        return 130
    return 0
