"""The arithmetic of formulas and row filters. It is parsed and interpreted, never executed."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from choicefit.data import columns
from choicefit.data.labels import EMPTY, key, matches, text
from choicefit.data.limits import LONGEST
from choicefit.errors import InputError, unknown

NAME = r"`[^`]+`|[^\W\d][\w.]*"
SELECTOR = r"""\[(?:"[^"]*"|'[^']*'|[^\]])*\]"""
Selector = tuple[tuple[str, str], ...]

_TOKEN = re.compile(
    rf"""(?P<literal>"[^"]*"|'[^']*'|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|!=)"""
    rf"|(?P<word>\b(?:and|or|not|in|True|False|TRUE|FALSE)\b|&+|\|+|[~!^])"
    rf"|(?P<function>{NAME})(?=\s*\()"
    rf"|(?P<name>{NAME})(?:\s*(?P<selector>{SELECTOR}))?"
)
_SPELLINGS = {"&": "and", "|": "or", "~": "not", "!": "not", "^": "**", "T": "True", "F": "False"}
_FUNCTIONS = {"min": np.minimum, "max": np.maximum, "exp": np.exp, "log": np.log}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_EQUALITY = " (Equality is written ==.)"
_EQUALITIES = {ast.Eq: True, ast.In: True, ast.NotEq: False, ast.NotIn: False}


@dataclass(frozen=True)
class Reference:
    """A name in an expression, with the selector that follows it, if any."""

    name: str
    selector: Selector = ()


def parse_selector(source: str | None) -> Selector:
    """The pairs of a selector.

    >>> parse_selector("[stimulus=lure, frequency='very low']")
    (('stimulus', 'lure'), ('frequency', 'very low'))
    >>> parse_selector("[task=b, linear( age )]")
    (('task', 'b'), ('linear(age)', ''))
    """
    if not source:
        return ()
    level = rf"""({NAME})\s*==?\s*("[^"]*"|'[^']*'|[^,="'\s][^,=]*)"""
    pair = rf"\s*(?:linear\(\s*({NAME})\s*\)|{level})\s*(?:,|$)"
    inside = source[1:-1]
    if not inside or re.sub(pair, "", inside):
        raise InputError(f"Cannot read the selector {source}. Write it as [column=label, ...].")
    return tuple(
        (f"linear({slope.strip('`')})", "")
        if slope
        else (name.strip("`"), label[1:-1] if label[0] in "'\"" else label.strip())
        for slope, name, label in re.findall(pair, inside)
    )


def quoted(column: str) -> str:
    """A column's name as an expression has it."""
    return column if re.fullmatch(NAME, str(column)) else f"`{column}`"


class _Literal(float):
    """A number that keeps its spelling, for labels such as 1.10 and for long identifiers."""

    spelled: str


def _label(value: Any) -> Any:
    return value.spelled if isinstance(value, _Literal) else value


def _number(value: Any) -> Any:
    if (array := np.asarray(value)).dtype == object:  # labels that kept their spelling
        numbers, is_text = columns.parse(pd.Series(array.ravel(), dtype=object), "")
        array = array.ravel()[is_text] if is_text.any() else numbers.reshape(array.shape)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{np.ravel(array)[0]!r} is text, where a number is needed")
    return np.asarray(array, dtype=float)


def _compare(operator: ast.cmpop, left: Any, right: Any) -> Any:
    if type(operator) not in _EQUALITIES:
        return _OPERATORS[type(operator)](_number(left), _number(right))
    if not isinstance(right, list) and np.ndim(left) == 0:
        left, right = right, left
    if isinstance(right, list) or np.ndim(right) == 0:
        labels = right if isinstance(right, list) else [right]
        same = matches(_label(left), map(_label, labels), exact=True)
        if any(label in EMPTY for label in labels if isinstance(label, str)):
            same = same | pd.isna(left)
    else:
        keys = np.frompyfunc(key, 1, 1)
        numeric = left.dtype.kind in "biuf" and right.dtype.kind in "biuf"
        same = left == right if numeric else keys(left) == keys(right)
    return same == _EQUALITIES[type(operator)]


class Expression:
    """A parsed expression over `references`.

    >>> Expression("2 * max(x, 1) + (s == 'old')").evaluate([3, np.array(["new", "Old"])])
    array([6., 7.])
    """

    def __init__(self, source: str) -> None:
        self.source = source.strip()
        self.references: list[Reference] = []
        if len(source) > LONGEST:
            raise InputError(f"An expression may have at most {LONGEST} characters.")
        try:
            self._code = _TOKEN.sub(self._rewrite, self.source).strip()
            self._tree = ast.parse(self._code, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InputError(f"Cannot read {self.source!r}.{_EQUALITY}") from None
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Constant) and type(node.value) in (int, float):
                spelled = str(ast.get_source_segment(self._code, node))
                node.value = _Literal(spelled if columns.NUMBER.fullmatch(spelled) else "nan")
                node.value.spelled = spelled
        self.evaluate([1.0] * len(self.references))  # refuses all that is not interpreted

    def _rewrite(self, token: re.Match[str]) -> str:
        if token["word"]:
            return f" {_SPELLINGS.get(token[0][0], token[0])} "
        if not token["name"]:
            return token[0]
        reference = Reference(token["name"].strip("`"), parse_selector(token["selector"]))
        if reference not in self.references:
            self.references.append(reference)
        return f" _{self.references.index(reference)}"

    def evaluate(self, values: list[Any]) -> Any:
        """The result, given an array or number for each of `references`."""
        return self._evaluate(self._tree, values)

    def conditions(self, values: list[Any]) -> Iterator[tuple[list[str], Any]]:
        """Each part that `and` joins: the names that it has, and its result."""

        def parts(node: ast.expr) -> list[ast.expr]:
            if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
                return [part for operand in node.values for part in parts(operand)]
            return [node]

        for part in parts(self._tree):
            used = {node.id for node in ast.walk(part) if isinstance(node, ast.Name)}
            names = [x.name for i, x in enumerate(self.references) if f"_{i}" in used]
            yield names, self._evaluate(part, values)

    def labels(self, name: str) -> Iterator[Any]:
        """The labels and numbers that a column is tested to have, or not to have."""
        aliases = [f"_{i}" for i, x in enumerate(self.references) if x == Reference(name)]
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Compare) and type(node.ops[0]) in _EQUALITIES:
                sides = node.left, node.comparators[0]
                if any(isinstance(side, ast.Name) and side.id in aliases for side in sides):
                    items = [x for side in sides for x in getattr(side, "elts", [side])]
                    yield from (x.value for x in items if isinstance(x, ast.Constant))

    def check_labels(self, name: str, column: pd.Series, numbers_too: bool) -> None:
        """Refuse a label that `column` never has, since that is a typo."""
        for label in map(_label, self.labels(name)):
            exempt = label in EMPTY or (not numbers_too and columns.NUMBER.fullmatch(key(label)))
            if not exempt and not matches(column.to_numpy(), [label]).any():
                levels = columns.levels_of(column.map(text, na_action="ignore"))
                raise InputError(f"In {self.source!r}: {unknown(name, label, levels)}")

    def _evaluate(self, tree: ast.expr, values: list[Any]) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self._visit(tree, values)
        except (InputError, RecursionError, OverflowError) as error:
            raise InputError(f"In {self.source!r}: {error}.") from None

    def _visit(self, node: ast.expr, values: list[Any]) -> Any:
        def numbers(*nodes: ast.expr) -> list[Any]:
            return [_number(self._visit(child, values)) for child in nodes]

        match node:
            case ast.Constant(value=str() | _Literal() as label):
                return label
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.Name(id=name) if re.fullmatch(r"_\d+", name) and int(name[1:]) < len(values):
                return values[int(name[1:])]
            case ast.UnaryOp(op=unary, operand=operand) if type(unary) in _OPERATORS:
                return _OPERATORS[type(unary)](*numbers(operand))
            case ast.BinOp(left=left, op=binary, right=right) if type(binary) in _OPERATORS:
                return _OPERATORS[type(binary)](*numbers(left, right))
            case ast.BoolOp(op=logic, values=parts):
                return reduce(_OPERATORS[type(logic)], numbers(*parts))
            case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as op], comparators=[group]):
                items = group.elts if isinstance(group, ast.List | ast.Tuple) else [group]
                return _compare(op, self._visit(left, values), [self._visit(i, []) for i in items])
            case ast.Compare(left=left, ops=ops, comparators=rest) if all(
                type(op) in _OPERATORS or isinstance(op, ast.Eq | ast.NotEq) for op in ops
            ):
                sides = [self._visit(side, values) for side in (left, *rest)]
                return reduce(np.logical_and, map(_compare, ops, sides, sides[1:]))
            case ast.Call(func=ast.Name(id="exp" | "log" as name), args=[argument], keywords=[]):
                return _FUNCTIONS[name](*numbers(argument))
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_], keywords=[]):
                return reduce(_FUNCTIONS[name], numbers(*node.args))
        raise InputError(
            "only arithmetic, comparisons, and, or, not, in [labels], min, max, exp and log are "
            "allowed, and labels need quotes"
        )


class Comparison(Expression):
    """A statement that one side is greater than the other. `sign` is 1 for > and -1 for <.

    >>> statement = Comparison("a[task=x] < 2 * a[task=y]")
    >>> statement.sign, float(statement.difference([3.0, 1.0]))
    (-1, 1.0)
    """

    def __init__(self, source: str) -> None:
        advice = (
            "Write a hypothesis with one > or <, like 'a[emphasis=accuracy] > a[emphasis=speed]'."
        )
        if not isinstance(source, str):
            raise InputError(advice)
        try:
            super().__init__(source)
        except InputError as error:
            raise InputError(f"{str(error).removesuffix(_EQUALITY)} {advice}") from None
        match self._tree:
            case ast.Compare(
                left=left,
                ops=[ast.Gt() | ast.GtE() | ast.Lt() | ast.LtE() as op],
                comparators=[right],
            ):
                self.sign = 1 if isinstance(op, ast.Gt | ast.GtE) else -1
                self._difference = ast.BinOp(left, ast.Sub(), right)
            case _:
                raise InputError(
                    f"Cannot test {self.source!r}. {advice} Its Bayes factor is against equality."
                )

    def difference(self, values: list[Any]) -> Any:
        """The left side less the right."""
        return self._evaluate(self._difference, values)
