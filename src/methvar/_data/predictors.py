"""The values of what a formula names: columns of ``obs``, and a few transforms of them. No text is run as code."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import check_integer, listing

from .access import column
from .groups import as_labels, chosen_groups

_SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "sqrt")},
    "center": lambda values: values - values.mean(),
    "scale": lambda values: (values - values.mean()) / (values.std(ddof=1) or 1),
    "I": lambda values: values,
}
_CURVES = {"bs": "basis_spline", "cr": "natural_cubic_spline", "poly": "poly"}
"""By their names in formulaic."""
_MOST_BENDS = 20
_ARITHMETIC = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}


@dataclass(frozen=True)
class Predictor:
    """One factor of a term, for some cells."""

    text: str
    """As the formula has it."""
    sources: list[str]
    """The columns of ``obs`` that it reads."""
    values: np.ndarray | pd.Categorical
    """Numbers, or levels of which the first is the reference. The categories are those of all cells."""
    curve: np.ndarray | None = None
    """Cells x columns: the basis of a spline in `values`, which leaves out the constant."""

    @property
    def name(self) -> str:
        """The column behind it, if there is only one."""
        return self.sources[0] if len(self.sources) == 1 else self.text

    @property
    def is_straight(self) -> bool:
        """Whether it is a covariate with one slope, and neither a factor nor a curve."""
        return isinstance(self.values, np.ndarray) and self.curve is None


def predictor(adata: AnnData, text: str, is_column: bool, cells: np.ndarray) -> Predictor:
    """Evaluate one factor of a formula at the flagged cells."""
    reader = _Interpreter(adata, text, cells)
    if is_column:
        return Predictor(text, [text], reader.column(text))
    # Python cannot parse names in backticks, so each stands in as a variable.
    aliased = re.sub(r"`([^`]*)`", lambda name: reader.alias(name[1]), text)
    with np.errstate(all="ignore"):
        values, curve = reader.outermost(ast.parse(aliased, mode="eval").body)
    return Predictor(text, list(dict.fromkeys(reader.sources)), values, curve)


class _Interpreter:
    """Walks the syntax tree of a factor, and refuses whatever it does not know."""

    def __init__(self, adata: AnnData, text: str, cells: np.ndarray) -> None:
        self.adata, self.text, self.cells = adata, text, cells
        self.aliases: dict[str, str] = {}
        self.sources: list[str] = []

    def alias(self, name: str) -> str:
        self.aliases[alias := f"_quoted_{len(self.aliases)}"] = name
        return alias

    def outermost(self, node: ast.expr) -> tuple[Any, np.ndarray | None]:
        """Return the values and, for a spline, its basis. Splines and levels cannot be transformed further."""
        function = _function(node)
        if not isinstance(node, ast.Call) or not node.args or function not in ("C", *_CURVES):
            return self._finite(self._numbers(node)), None
        options = [self._literal(one) for one in node.args[1:]], {k.arg: self._literal(k.value) for k in node.keywords}
        if function == "C":
            return self._called(_with_reference, self.column(self._name(node.args[0]), as_levels=True), *options), None
        values = self._finite(self._numbers(node.args[0]))
        return values, self._called(partial(_basis, _CURVES[function]), values, *options)

    def column(self, name: str, *, as_levels: bool = False) -> Any:
        """Read numbers as numbers, and anything else as levels."""
        given = column(self.adata, "obs", name, argument="design").infer_objects()
        self.sources.append(name)
        if pd.api.types.is_any_real_numeric_dtype(given) and not as_levels:
            values = given.to_numpy(float, na_value=np.nan)[self.cells]
            missing = ~np.isfinite(values)
        else:
            values = as_labels(given)[self.cells]
            missing = values.isna()
        self._refuse_cells(missing, f"`obs[{name!r}]`", "Fill in those values, or drop the cells")
        return values

    def _numbers(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.UnaryOp(op=ast.USub()):
                return -self._numbers(node.operand)
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return _ARITHMETIC[type(node.op)](self._numbers(node.left), self._numbers(node.right))
            case ast.Call(args=[argument], keywords=[]) if _function(node) in _SHAPES:
                return _SHAPES[_function(node)](np.asarray(self._numbers(argument)))
        values = self.column(name := self._name(node))
        if isinstance(values, pd.Categorical):
            raise ValueError(
                f"{self.text!r} in `design` needs numbers, but `obs[{name!r}]` holds labels: "
                f"{listing(values.categories, 4)}. Convert the column to numbers."
            )
        return values

    def _name(self, node: ast.expr) -> str:
        if not re.fullmatch(r"[\w.]+", name := ast.unparse(node)):
            raise self._unknown()
        return self.aliases.get(name, name)

    def _literal(self, node: ast.expr) -> Any:
        # formulaic and patsy spell a reference level in these ways.
        if isinstance(node, ast.Call) and _function(node) in ("contr.treatment", "Treatment"):
            node = next(iter([*node.args, *(keyword.value for keyword in node.keywords)]), ast.Constant(None))
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            raise self._unknown() from None

    def _called(self, function: Callable, values: Any, arguments: list[Any], keywords: dict[Any, Any]) -> Any:
        try:
            return function(values, *arguments, **keywords)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self.text!r} in `design` cannot be computed: {error} Check its arguments.") from None

    def _finite(self, values: Any) -> np.ndarray:
        values = np.broadcast_to(values, self.cells.sum())
        self._refuse_cells(~np.isfinite(values), repr(self.text), "Change the transform, as in 'log(x + 1)'")
        return values

    def _refuse_cells(self, bad: np.ndarray, what: str, remedy: str) -> None:
        if bad.any():
            names = listing(self.adata.obs_names[self.cells][bad], 4)
            raise ValueError(f"{what} (from `design`) is missing or infinite for {names}. {remedy}.")

    def _unknown(self) -> ValueError:
        return ValueError(
            f"`design` cannot hold {self.text!r}. It takes columns of `obs`, in backticks if their names are odd, "
            f"arithmetic, and {', '.join(['C', *_CURVES, *_SHAPES])} with plain numbers or quoted text as options. "
            "Compute anything else as a column of `obs`."
        )


def _function(node: ast.expr) -> str:
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else ""


def _with_reference(values: pd.Categorical, reference: Any = None, *, levels: Sequence[Any] = ()) -> pd.Categorical:
    first = [*([] if reference is None else [reference]), *levels]
    first = chosen_groups(first, values.categories, "C") if first else []
    return values.reorder_categories(list(dict.fromkeys([*first, *values.categories])))


def _basis(name: str, values: np.ndarray, *arguments: Any, **keywords: Any) -> np.ndarray:
    from formulaic import transforms

    for size in (*arguments[:1], *(keywords[option] for option in ("df", "degree") if option in keywords)):
        check_integer("df or degree", size, minimum=3 if name == _CURVES["cr"] else 1, maximum=_MOST_BENDS)
    if np.ptp(values) == 0:  # which is refused as any constant term is
        return values[:, None]
    basis = getattr(transforms, name)(values, *arguments, **keywords).__wrapped__
    basis = np.column_stack(list(basis.values())) if isinstance(basis, dict) else np.asarray(basis)
    spans_constant = np.allclose(basis.sum(axis=1), 1)
    return basis[:, int(spans_constant) :]
