"""Models, data and checks as plain JSON values and arrays, and back. Nothing read is executed."""

import hashlib
import json
import math
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data.aggregated import Quantiles
from choicefit.data.expressions import Expression
from choicefit.errors import InputError
from choicefit.families import custom
from choicefit.files import plain
from choicefit.inference.person import PersonFit
from choicefit.likelihoods.likelihood import Window
from choicefit.model.formulas import Formula, Variable
from choicefit.model.model import Model
from choicefit.model.outputs import Label
from choicefit.model.priors import SCORES, Link, Prior
from choicefit.model.trials import Person, Trials
from choicefit.networks.neural_likelihood import Weights

Record = dict[str, Any]

_PERSON = ("participant", "trials", "method", "ok", "note", "efficiency", "loglik", "ess", "best")


def of_model(model: Model) -> Record:
    """The defaults' priors are kept too, since a later version may have others."""
    return {
        "family": model.family.name,
        "declaration": model.family.declaration,
        "formulas": [formula.source for formula in model.formulas],
        "responses": model.responses,
        "drift_sum": model.drift_sum,
        "priors": {
            name: [p.text, p.link.low, p.link.high, p.correlation, p.table]
            for name, p in model.priors.items()
        },
    }


def to_model(record: Record) -> Model:
    priors = {
        name: Prior(text, Link(low, high), np.reshape(table, SCORES.shape) + 0.0, correlation)
        for name, (text, low, high, correlation, table) in record["priors"].items()
    }
    family, declaration = record["family"], record.get("declaration")
    family = custom.recorded(family, declaration, priors) if declaration else family
    declared = Model(family).names
    model = Model(
        family,
        *record["formulas"],
        responses=record["responses"],
        priors={name: prior for name, prior in priors.items() if name not in declared},
        drift_sum=record["drift_sum"],
    )
    model.priors = priors
    return model


def _of_rule(rule: Formula) -> list[Any]:
    terms = [[[v.name, v.kind] for v in term] for term in rule.terms]
    expression = rule.expression and rule.expression.source
    return [rule.source, rule.name, rule.selector, terms, expression, rule.origins]


def _to_rule(
    source: str, name: str, selector: Any, terms: Any, expression: str | None, origins: Any = ()
) -> Formula:
    terms = tuple(tuple(Variable(*v) for v in term) for term in terms)
    computed = Expression(expression) if expression else None
    return Formula(
        source, name, tuple(map(tuple, selector)), terms, computed, tuple(map(tuple, origins))
    )


def of_trials(trials: Trials) -> tuple[Record, dict[str, Array]]:
    """The record, and arrays with everyone's trials along their first axis."""
    people, factors = trials.people, trials.factors
    codes = [pd.factorize(factors[name]) for name in factors]
    arrays = {
        "participant": np.arange(len(people)).repeat([person.rt.size for person in people]),
        "response": np.concatenate([person.response for person in people]),
        "rt": np.concatenate([person.rt for person in people]),
    } | {f"factor_{i}": code for i, (code, _) in enumerate(codes)}
    if tables := [person.table for person in people if person.table]:
        arrays["count"] = np.concatenate([table.trials for table in tables])
        arrays["quantiles"] = np.concatenate([table.times for table in tables])
    record = {
        "participants": [person.identifier for person in people],
        "factors": [[name, x.tolist()] for name, (_, x) in zip(factors, codes, strict=True)],
        "slowest": [person.slowest for person in people],
        "levels": tables[0].levels if tables else None,
        "rules": list(map(_of_rule, trials.rules)),
        "excluded": trials.excluded.to_dict("list"),
    }
    rest = ("responses", "window", "notes", "stimulus", "accuracy_coded")
    return record | {name: getattr(trials, name) for name in rest}, arrays


def to_trials(record: Record, arrays: dict[str, Array]) -> Trials:
    columns = {
        name: pd.Series(levels).to_numpy()[arrays[f"factor_{i}"]]
        for i, (name, levels) in enumerate(record["factors"])
    }
    factors, people = pd.DataFrame(columns, range(arrays["rt"].size)), []
    edges = arrays["participant"].searchsorted(np.arange(len(record["participants"]) + 1))
    slowest = record.get("slowest", [math.inf] * len(record["participants"]))  # not in format 1
    for i, who in enumerate(record["participants"]):
        rows, table = np.arange(edges[i], edges[i + 1]), None
        if levels := record["levels"]:
            table = Quantiles(arrays["count"][rows], arrays["quantiles"][rows], np.array(levels))
        answers = arrays["response"][rows], arrays["rt"][rows]
        people.append(Person(who, factors, rows, *answers, table, slowest[i]))
    return Trials(
        people,
        [_to_rule(*rule) for rule in record["rules"]],
        record["responses"],
        Window(*record["window"]),
        pd.DataFrame(record["excluded"]),
        record["notes"],
        record["stimulus"],
        record.get("accuracy_coded", False),  # not in format 1
    )


def of_person(person: PersonFit) -> Record:
    """A person's fit without its draws."""
    record = {name: getattr(person, name) for name in (*_PERSON, "labels", "references")}
    return record | {"fitted": person.error is None, "chains": person.chains, "moved": person.moved}


def to_person(record: Record, values: Array, network: Weights | None = None) -> PersonFit:
    return PersonFit(
        **{name: record[name] for name in _PERSON},
        labels=[Label(*label) for label in record["labels"]],
        references=[Label(*label) for label in record["references"]],
        values=values,
        error=None if record["fitted"] else InputError(record["note"]),
        chains=record.get("chains", 1),  # not in format 1
        network=network,
        moved=record.get("moved", math.nan),  # not before format 3
    )


def fingerprint(problems: Iterable[tuple[Model, Trials]], *settings: Any) -> str:
    """A hash of all that a result depends on, by which a checkpoint is matched to its task."""
    digest = hashlib.sha256(json.dumps([version("choicefit"), *settings], default=plain).encode())
    for model, trials in problems:
        record, arrays = of_trials(trials)
        digest.update(json.dumps([of_model(model), record], default=plain).encode())
        for array in arrays.values():
            digest.update(array.tobytes())
    return digest.hexdigest()
