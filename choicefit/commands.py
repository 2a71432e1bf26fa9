"""What each subcommand does with its arguments.

Each takes out the flags that it handles itself, and passes the rest to the function of its name.
"""

import json
import re
import runpy
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

import choicefit
from choicefit import files
from choicefit.analysis.reports.page import as_png
from choicefit.analysis.reports.tables import as_csv, as_text
from choicefit.data import columns
from choicefit.data.expressions import Comparison
from choicefit.data.reading import inputs_of
from choicefit.errors import FailedChecks, InputError, listing
from choicefit.families import FAMILIES, get_family
from choicefit.families.custom import CustomFamily
from choicefit.families.family import Family
from choicefit.fitting import Fit
from choicefit.model.formulas import parse
from choicefit.model.model import Model
from choicefit.model.population import Population

_MODEL_FLAGS = {"family", "formula", "responses", "prior", "drift_sum"}
_INPUTS = ("data", "design", "truths", "model", "generator", "family", "network", "progress")
_REPORT, _PROGRESS = "report.html", "progress.sqlite"

# The files that each command writes, and what goes into them. A false value means no such file.
type Outputs = dict[str, Callable[[Any], Any]]
_FIT_OUTPUTS: Outputs = {
    "summary.csv": Fit.summary,
    "checks.csv": lambda fit: fit.checks,
    "group.csv": lambda fit: fit.group and fit.group_summary(),
    "correlations.csv": lambda fit: _is_correlated(fit) and fit.correlations(),
    "hypotheses.csv": lambda fit: fit.group and fit.group.hypotheses and fit.hypotheses(),
    "excluded.csv": lambda fit: fit.excluded,
    "model.txt": lambda fit: f"{fit.assumptions}\n".encode(),
    "draws.csv": Fit.draws,
    "group_draws.csv": lambda fit: fit.group and fit.group_draws(),
    "goodness.csv": lambda fit: fit._has_likelihood and fit.goodness_of_fit(),
}
_COMPARISON_OUTPUTS: Outputs = {
    "comparison.csv": lambda table: table,
    "participants.csv": lambda table: table.by_participant,
}
_RECOVERY_OUTPUTS: Outputs = {
    "summary.csv": lambda study: study.summary(),
    **{f"{name}.csv": attrgetter(name) for name in ("estimates", "truths", "checks")},
}
_VALIDATION_OUTPUTS: Outputs = {
    "validation.csv": lambda result: result.table,
    "posteriors.png": lambda result: as_png(result.plot()),
}


def _priors(flags: list[str]) -> dict[str, str]:
    found = [re.fullmatch(r"\s*([\w.]+)\s*[=~](.*)", flag) for flag in flags]
    if None in found:
        raise InputError(
            f"Cannot read the prior {flags[found.index(None)]!r}. Write it like 'v=norm(0, 2)'."
        )
    return {parts[1]: parts[2] for parts in found if parts}


def _family(word: str) -> str | Family:
    """A name, or the family that a Python file defines. Only a flag can name such a file."""
    if not word.endswith(".py"):
        return word
    file = Path(word).expanduser().resolve()
    sys.path.insert(0, str(file.parent))  # as Python does for a script
    names = runpy.run_path(str(file), run_name="choicefit_custom_family")
    found = {x for x in names.values() if isinstance(x, CustomFamily)}
    if len(found) != 1:
        raise InputError(f"{word} must have one family from define_family, not {len(found)}.")
    return found.pop()


def _model(arguments: dict[str, Any]) -> Model:
    if "model" in arguments:
        if arguments.keys() & _MODEL_FLAGS:
            raise InputError("Give the model as a file or by flags, not both.")
        return Model.from_file(arguments.pop("model"))
    return Model(
        _family(arguments.pop("family", "ddm")),
        *arguments.pop("formula", []),
        responses=arguments.pop("responses", None),
        priors=_priors(arguments.pop("prior", [])),
        drift_sum=arguments.pop("drift_sum", None),
    )


def _inputs(arguments: dict[str, Any]) -> tuple[Path, ...]:
    """The files that a command reads. Take them before the arguments are used up."""
    # These words name no file, although the folder of results may well be called so.
    words = [("truths", "prior"), *(("family", name) for name in FAMILIES)]
    given = [(name, arguments.get(name)) for name in _INPUTS]
    return inputs_of(*(value for name, value in given if (name, str(value).lower()) not in words))


def _folder(arguments: dict[str, Any], names: Iterable[str], inputs: Sequence[Path]) -> Any:
    """The folder of `--out`, if any. Files that may not be written are refused before the work."""
    out, overwrite = arguments.pop("out", None), arguments.pop("overwrite", False)
    if out:
        out = out.expanduser()
        files.reserve([out / name for name in names], overwrite, inputs)
    return out


def _population(arguments: dict[str, Any]) -> None:
    """Turn the flags about the population into ``hierarchical``."""
    choice, sds = arguments.pop("population", None), arguments.pop("sd_prior", [])
    if (shared := arguments.pop("shared", [])) or choice or sds:
        preset = None if choice in ("normal", "truncated") else choice
        arguments["hierarchical"] = Population(_priors(sds), choice == "truncated", preset, shared)


def _is_correlated(result: Fit) -> bool:
    return result.group is not None and result.group.correlations is not None


def _write(result: Any, outputs: Outputs, folder: Path) -> None:
    for name, make in outputs.items():
        if isinstance(content := make(result), pd.DataFrame):
            content = as_csv(content).encode()
        if content:
            files.write(folder / name, content)
        else:  # an earlier run's file must not pass for this one's
            (folder / name).unlink(missing_ok=True)


def _write_fit(result: Fit, folder: Path) -> None:
    result.save(folder / "fit.nc", overwrite=True)  # first, since all else can be made from it
    _write(result, _FIT_OUTPUTS, folder)
    result.report(folder / _REPORT, overwrite=True)


@contextmanager
def _checkpointed(
    arguments: dict[str, Any], out: Path | None, cut_short: Callable[[], bool] = lambda: False
) -> Iterator[None]:
    """Keep a checkpoint in the folder until the results are safely there too.

    It stays if the run was `cut_short` by its time budget, so that the same command can go on.
    """
    checkpoint = out / _PROGRESS if out and "progress" not in arguments else None
    if checkpoint:
        arguments["progress"] = checkpoint
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FailedChecks)  # the last line says so
        yield
    if checkpoint and not cut_short():
        checkpoint.unlink(missing_ok=True)


def _about_population(result: Fit) -> Iterator[str]:
    if not (group := result.group):
        return
    yield as_text(result.group_summary())
    if group.choices and group.choices.shared:
        yield f"Shared by everyone: {listing(group.choices.shared)}."
    if _is_correlated(result) and len(table := result.correlations()):
        yield f"Correlations in the population:\n{as_text(table)}"
    if group.hypotheses:
        yield as_text(result.hypotheses())


def _write_and_print(result: Fit, out: Path | None) -> None:
    try:
        if out:
            _write_fit(result, out)
    finally:
        shown = [result.summary(), result.excluded.rename(columns={"trials": "dropped"})]
        texts = [as_text(x) for x in (*shown, result.checks) if len(x)]
        print("", *texts, *_about_population(result), result.verdict, sep="\n\n")


def fit(arguments: dict[str, Any]) -> None:
    inputs, model = _inputs(arguments), _model(arguments)
    out = _folder(arguments, ("fit.nc", _REPORT, *_FIT_OUTPUTS), inputs)
    derived, statements = arguments.pop("derive", []), arguments.pop("hypothesis", [])
    _population(arguments)
    for formula in derived:
        parse(formula)
    for statement in statements:
        Comparison(statement)
    if statements and not arguments.get("hierarchical"):
        raise InputError("A hypothesis is about the population, so it needs --hierarchical.")
    with _checkpointed(arguments, out, lambda: "minutes" in arguments and not result.ok):
        result = choicefit.fit(model, **arguments)
        try:
            result = result.derive(*derived)
            for statement in statements:
                result = result.with_hypotheses(statement)
        finally:  # a mistake in a derived value or a hypothesis must not cost the fit
            _write_and_print(result, out)


def compare(arguments: dict[str, Any]) -> None:
    fits = {}
    for word in arguments["fits"]:
        name, _, file = ("", "", word) if Path(word).exists() else word.rpartition("=")
        if (name := name or file) in fits:
            raise InputError(f"Two fits are named {name}.")
        fits[name] = Path(file) / "fit.nc" if Path(file).is_dir() else Path(file)
    out = _folder(arguments, (*_COMPARISON_OUTPUTS, _REPORT), inputs_of(*fits.values()))
    with _checkpointed(arguments, None):
        result = choicefit.compare(fits, jobs=arguments.get("jobs"))
    print(as_text(result), result.verdict, sep="\n\n")
    if out:
        _write(result, _COMPARISON_OUTPUTS, out)
        result.report(out / _REPORT, overwrite=True)


def _listed(flags: list[str], example: str) -> dict[str, list[Any]]:
    """``name=a,b`` flags, with numbers as numbers."""
    found = {}
    for name, _, items in (flag.rpartition("=") for flag in flags):
        if not name.strip() or not items.strip() or name.strip() in found:
            raise InputError(f"Write each once, like {example!r}, not {name}={items}.")
        found[name.strip()] = columns.typed(pd.Series(items.split(",")).str.strip(), name).tolist()
    return found


def _design_and_truths(arguments: dict[str, Any]) -> tuple[Any, Any]:
    factors, values = arguments.pop("factor", []), arguments.pop("set", [])
    if (factors and "design" in arguments) or (values and "truths" in arguments):
        raise InputError("Give a design file or --factor, and --truths or --set, but not both.")
    typed = {name: x if len(x) > 1 else x[0] for name, x in _listed(values, "a=1.2").items()}
    design = arguments.pop("design", _listed(factors, "stimulus=new,old"))
    return design, arguments.pop("truths", typed or None)


def simulate(arguments: dict[str, Any]) -> None:
    inputs, model = _inputs(arguments), _model(arguments)
    design, truths = _design_and_truths(arguments)
    out, overwrite = arguments.pop("out", None), arguments.pop("overwrite", False)
    text = as_csv(choicefit.simulate(model, truths, design, **arguments))
    if out:
        files.write(out, text.encode("utf-8"), overwrite, inputs)
    else:  # this is a file too, so it must not take the terminal's encoding
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode("utf-8"))


def recover(arguments: dict[str, Any]) -> None:
    inputs, model = _inputs(arguments), _model(arguments)
    design, truths = _design_and_truths(arguments)
    out = _folder(arguments, (*_RECOVERY_OUTPUTS, _REPORT), inputs)
    generator = Model.from_file(arguments.pop("generator")) if "generator" in arguments else None
    with _checkpointed(arguments, out):
        study = choicefit.recover(model, design, truths=truths, generator=generator, **arguments)
        if out:
            _write(study, _RECOVERY_OUTPUTS, out)
            study.report(out / _REPORT, overwrite=True)
    print(as_text(study.summary()), study.verdict, f"Seed: {study.seed}", sep="\n\n")


def validate(arguments: dict[str, Any]) -> None:
    if "data" not in arguments and arguments.keys() & {*_MODEL_FLAGS, "model"} - {"family"}:
        raise InputError("To validate a model with formulas or priors, give its data too.")
    inputs = _inputs(arguments)
    model = _model(arguments) if "data" in arguments else _family(arguments.pop("family", "ddm"))
    out = _folder(arguments, _VALIDATION_OUTPUTS, inputs)
    result = choicefit.validate(model, **arguments)
    print("", as_text(result.table), "Medians, and the number ok:", sep="\n\n")
    print(as_text(result.summary()))
    if out:
        _write(result, _VALIDATION_OUTPUTS, out)


def demo(arguments: dict[str, Any]) -> None:
    from choicefit.demo import DDM_FORMULAS, DDM_MODEL, DDM_TRUTH, TRIALS, recognition_trials

    print(
        f"Simulating a recognition experiment: 4 cells of {TRIALS} trials.\n"
        f"Fitting the diffusion model with {' and '.join(DDM_FORMULAS)}.\n"
        "The first run compiles the kernels, which takes some seconds.\n",
        flush=True,
    )
    result = choicefit.fit(DDM_MODEL, recognition_trials(**arguments), quiet=True, **arguments)
    table = result.summary().drop(columns="participant")
    table.insert(2, "truth", [DDM_TRUTH[str(label)] for label in result.people[0].labels])
    print(as_text(table), result.verdict, sep="\n\n")


def train(arguments: dict[str, Any]) -> None:
    if not arguments.keys() & {"family", "model"}:
        raise InputError("Name a family to train, such as ddm, or give a model with --model.")
    labels = arguments.pop("responses", [])
    count = int(labels[0]) if len(labels) == 1 and labels[0].isdecimal() else len(labels) or None
    subject: Family | Model
    if arguments.keys() & {*_MODEL_FLAGS, "model", "design", "factor", "trials"} - {"family"}:
        arguments |= {"responses": labels} if len(labels) > 1 else {}
        subject, arguments["design"] = _model(arguments), _design_and_truths(arguments)[0]
    else:
        subject = get_family(_family(arguments.pop("family")))
    name = (subject.family if isinstance(subject, Model) else subject).name
    out = arguments.setdefault("out", f"{name}.safetensors")
    card = choicefit.train(subject, responses=count, **arguments)
    print(json.dumps(card["accuracy"], indent=2), f"Wrote {out}. Use it with --network.", sep="\n")
