"""The expressions inside a formula, such as log(dose + 1) or bs(age, df=4).

They are interpreted, never passed to `eval`: a formula, whether typed or read from a saved fit, can call only the
functions listed here.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from polyaglm.data import columns
from polyaglm.runtime.messages import check_known

_NUMPY = ["abs", "ceil", "clip", "cos", "exp", "floor", "log", "log10", "log1p", "log2", "maximum", "minimum"]
PLAIN = {name: getattr(np, name) for name in [*_NUMPY, "power", "sign", "sin", "sqrt", "square", "tanh", "where"]}
LEARNED = [
    "bs",
    "cc",
    "center",
    "cr",
    "poly",
    "scale",
]  # formulaic's; they remember the training data's knots or moments
_STEPS = ("ceil", "floor", "sign", "where")
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power},
    **{ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.USub: np.negative, ast.UAdd: np.positive},
    **{ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or, ast.Invert: np.logical_not},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
}


def _function(call: ast.Call) -> str:
    return re.sub(r"^(np|numpy)\.", "", ast.unparse(call.func))


class Expression:
    """`text` is a column's name in backticks, or Python's syntax. `state` holds what its transforms have learned."""

    def __init__(self, text: str, state: dict[str, Any] | None = None) -> None:
        self.text, self.state = text, {} if state is None else state
        self._quoted: dict[str, str] = {}

        def stand_in(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0]
            self._quoted[name := f"_quoted{len(self._quoted)}_"] = match[1]
            return name

        try:
            source = re.sub(
                r"\"[^\"]*\"|'[^']*'|`([^`]*)`", stand_in, f"`{text}`" if text.isidentifier() else text
            ).strip()
            self._root: ast.AST = ast.parse(source, mode="eval").body
        except (SyntaxError, RecursionError):
            raise ValueError(f"Cannot read {text!r} in the formula. Put names with spaces in `backticks`.") from None
        self.reference: str | None = None
        self.forced = isinstance(self._root, ast.Call) and _function(self._root) == "C"  # is a factor whatever it holds
        if isinstance(self._root, ast.Call) and self.forced:
            self._root, self.reference = self._factor(self._root)
        self.variables = list(dict.fromkeys(self._names(self._root)))
        self.bare = self._column(self._root) is not None
        self.learns = any(isinstance(n, ast.Call) and _function(n) in LEARNED for n in ast.walk(self._root))
        self.steps = self.forced or any(
            isinstance(n, (ast.Compare, ast.Mod, ast.FloorDiv)) or (isinstance(n, ast.Call) and _function(n) in _STEPS)
            for n in ast.walk(self._root)
        )
        self.name = self.variables[0] if self.bare else text.replace("`", "")

    def _factor(self, call: ast.Call) -> tuple[ast.AST, str | None]:
        """C(x), C(x, reference="b"), or the latter as patsy and formulaic spell it."""
        options: list[ast.AST] = [*call.args[1:], *(k.value for k in call.keywords if k.arg == "reference")]
        if len(options) == 1 and isinstance(inner := options[0], ast.Call):  # noqa: SIM102
            if _function(inner) in ("Treatment", "contr.treatment"):
                options = [*inner.args, *(k.value for k in inner.keywords)]
        if call.args and len(call.args) + len(call.keywords) == 1:
            return call.args[0], None
        if call.args and len(options) == 1 and isinstance(options[0], ast.Constant):
            return call.args[0], columns.label(options[0].value)
        raise ValueError(f'{self.text} is not offered. Write C(column) or C(column, reference="level").')

    def _column(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Name):
            return self._quoted.get(node.id, node.id)
        if isinstance(node, ast.Attribute) and (start := self._column(node.value)):  # R's dotted names
            return f"{start}.{node.attr}"
        if isinstance(node, ast.Call) and _function(node) == "Q" and len(node.args) == 1:
            return str(getattr(node.args[0], "value", ""))
        return None

    def _names(self, node: ast.AST) -> Iterator[str]:
        if (name := self._column(node)) is not None:
            yield name
            return
        if isinstance(node, ast.Call):
            check_known("formula function", _function(node), [*PLAIN, *LEARNED, "I"])
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "func", None):
                yield from self._names(child)

    def __call__(self, table: pd.DataFrame) -> pd.Series | dict[Any, Any]:
        """One column, or several by name."""
        if self.bare:
            return table[self.variables[0]]
        with np.errstate(all="ignore"):
            value = self._evaluate(self._root, table)
        if isinstance(value, dict):
            return value
        if np.ndim(value) == 2:
            return {j + 1: column for j, column in enumerate(np.asarray(value).T)}
        return pd.Series(np.broadcast_to(value, len(table)), table.index, name=self.name)

    def _evaluate(self, node: ast.AST, table: pd.DataFrame, labels: bool = False) -> Any:
        if (name := self._column(node)) is not None:
            column = table[name]
            return column.to_numpy(object) if labels and columns.is_labels(column) else columns.numbers(column)
        if isinstance(node, ast.Constant) and (labels or not isinstance(node.value, (str, bytes))):
            return node.value
        if isinstance(node, (ast.List, ast.Tuple)):
            return [self._evaluate(each, table) for each in node.elts]
        if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _OPERATORS:
            sides = (self._evaluate(each, table, labels=True) for each in (node.left, node.comparators[0]))
            return _OPERATORS[type(node.ops[0])](*sides)
        if isinstance(node, (ast.BinOp, ast.UnaryOp)) and type(node.op) in _OPERATORS:
            parts = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.operand,)
            return _OPERATORS[type(node.op)](*(np.asarray(self._evaluate(each, table), float) for each in parts))
        if isinstance(node, ast.Call) and node.args:
            try:
                return self._call(node, table)
            except (TypeError, KeyError) as error:
                raise ValueError(f"Cannot compute {self.name}: {error}") from None
        raise ValueError(f"{ast.unparse(node)} is not allowed in a formula." + " A power is **." * ("^" in self.text))

    def _call(self, node: ast.Call, table: pd.DataFrame) -> Any:
        name, arguments = _function(node), [self._evaluate(each, table) for each in node.args]
        if name not in LEARNED:
            if node.keywords or len(arguments) > getattr(PLAIN.get(name), "nin", 3):
                raise TypeError(f"too many arguments for {name}.")
            return arguments[0] if name == "I" else PLAIN[name](*arguments)
        from formulaic.transforms import TRANSFORMS

        options = {str(k.arg): self._evaluate(k.value, table, labels=True) for k in node.keywords}
        sizes = [] if name in ("center", "scale") else [*arguments[1:2], options.get("df"), options.get("degree")]
        if any(np.any(np.greater(size or 0, 200)) for size in sizes) or any(key[0] == "_" for key in options):
            raise ValueError(f"{self.name}: df and degree can be at most 200.")
        if name == "bs":
            options.setdefault("extrapolation", "extend")
        values = columns.numbers(pd.Series(arguments[0], table.index, name=self.name))
        state = self.state.setdefault(f"{node.col_offset}", {})
        result = TRANSFORMS[name](values, *arguments[1:], **options, _state=state)
        return getattr(result, "__wrapped__", result)
