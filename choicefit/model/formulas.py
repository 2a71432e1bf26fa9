"""Reading a formula: `name[selector] ~ terms` or `name[selector] = expression`."""

import re
from dataclasses import dataclass

from choicefit.data.expressions import NAME, SELECTOR, Expression, Selector, parse_selector
from choicefit.data.limits import LONGEST
from choicefit.errors import InputError

_STATEMENT = re.compile(rf"\s*({NAME})\s*({SELECTOR})?\s*([~=])(?!=)(.*)", re.DOTALL)
_TOKEN = re.compile(rf"(C|linear)\s*\(\s*({NAME})\s*\)|({NAME})|(\S)")
_MOST_TERMS, _DEEPEST = 256, 20


@dataclass(frozen=True)
class Variable:
    """A column in a term. `kind` is "C", "linear", or "" when the data must settle it."""

    name: str
    kind: str = ""


Term = tuple[Variable, ...]
"""An interaction of variables. The empty term is the intercept."""


def factors_in(*terms: Term) -> list[str]:
    """The columns that these terms use as factors, each once."""
    return list(dict.fromkeys(v.name for term in terms for v in term if v.kind != "linear"))


def covariates_in(*terms: Term) -> list[str]:
    """The columns that these terms have slopes for, each once."""
    return list(dict.fromkeys(v.name for term in terms for v in term if v.kind == "linear"))


@dataclass(frozen=True, eq=False)
class Formula:
    """Frees a parameter over `terms`, or defines it by `expression`, where selected."""

    source: str
    name: str
    selector: Selector = ()
    terms: tuple[Term, ...] = ()
    expression: Expression | None = None
    origins: tuple[tuple[str, float], ...] = ()
    """The covariates that are measured from another value than zero, and those values."""

    @property
    def constant(self) -> float | None:
        """The number that it fixes its values at, if it does."""
        if self.expression is None or self.expression.references:
            return None
        if isinstance(value := self.expression.evaluate([]), str):
            raise InputError(f"In {self.source!r}: {value!r} is text, where a number is needed.")
        return float(value)

    @property
    def selectors(self) -> list[Selector]:
        """The selector on its left, and those on its right."""
        references = self.expression.references if self.expression else []
        return [self.selector, *(reference.selector for reference in references)]

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(variable for term in self.terms for variable in term))


class _Terms:
    """Wilkinson & Rogers's (1973) notation by recursive descent: +, then *, then :."""

    def __init__(self, source: str) -> None:
        self._tokens: list[Variable | str] = [
            symbol or Variable((wrapped or bare).strip("`"), kind)
            for kind, wrapped, bare, symbol in _TOKEN.findall(source)
        ]

    def _take(self, symbol: str) -> bool:
        found = self._tokens[:1] == [symbol]
        if found:
            del self._tokens[0]
        return found

    def read(self) -> tuple[Term, ...]:
        intercept = self._tokens[:2] != ["0", "+"]
        del self._tokens[: 0 if intercept else 2]
        terms = self._sum(0)
        if self._tokens:
            raise self._unexpected()
        return tuple(dict.fromkeys([(), *terms] if intercept else terms))

    def _sum(self, depth: int) -> list[Term]:
        terms = self._product(depth)
        while self._take("+"):
            terms += self._product(depth)
        return terms

    def _product(self, depth: int) -> list[Term]:
        terms = self._interaction(depth)
        while self._take("*"):
            right = self._interaction(depth)
            terms = [*terms, *right, *self._cross(terms, right)]
        return terms

    def _interaction(self, depth: int) -> list[Term]:
        terms = self._atom(depth)
        while self._take(":"):
            terms = self._cross(terms, self._atom(depth))
        return terms

    def _atom(self, depth: int) -> list[Term]:
        if self._take("1"):
            return [()]
        if depth < _DEEPEST and self._take("("):
            terms = self._sum(depth + 1)
            if self._take(")"):
                return terms
        elif self._tokens and isinstance(variable := self._tokens[0], Variable):
            del self._tokens[0]
            return [(variable,)]
        raise self._unexpected()

    def _cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        if len(left) * len(right) > _MOST_TERMS:
            raise InputError(f"it expands to more than {_MOST_TERMS} terms")
        return [tuple(dict.fromkeys(a + b)) for a in left for b in right]

    def _unexpected(self) -> InputError:
        token = self._tokens[0] if self._tokens else None
        found = "its end" if token is None else repr(getattr(token, "name", token))
        return InputError(
            f"did not expect {found}. After ~ come 1, columns, C(column) and linear(column), "
            "joined by +, * or :. To fix or compute a value, use = instead"
        )


def parse(source: str) -> Formula:
    """Read one formula.

    >>> [[v.name for v in term] for term in parse("v ~ stimulus * C(rate)").terms]
    [[], ['stimulus'], ['rate'], ['stimulus', 'rate']]
    """
    if not isinstance(source, str) or len(source) > LONGEST:
        raise InputError(f"Give each formula as a separate string of at most {LONGEST} characters.")
    if not (statement := _STATEMENT.fullmatch(source)):
        raise InputError(
            f"Cannot read the formula {source!r}. Write it like 'v ~ stimulus' or 'st = 0'."
        )
    name, selector, sign, right = statement.groups()
    head = source.strip(), name.strip("`"), parse_selector(selector)
    if sign == "=":
        return Formula(*head, expression=Expression(right))
    try:
        return Formula(*head, terms=_Terms(right).read())
    except InputError as error:
        raise InputError(f"Cannot read the formula {source!r}: {error}.") from None
