"""Turn a formula over ``obs`` into a model matrix and the terms to test, or say why it cannot be estimated."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import listing

from .predictors import Predictor, predictor

MAX_LEVELS = 500
_COLLINEAR = 1e-10
"""An eigenvalue of the columns' correlations below this is zero but for rounding."""

Term = tuple[Predictor, ...]


@dataclass(frozen=True)
class TestedTerm:
    """One comparison: a term of one column, a spline, or one level of a factor against the first."""

    label: str
    columns: np.ndarray
    """Its columns in the model matrix. Only a spline has several."""
    ends: np.ndarray
    """2 x `columns`: their values at the upper and the lower end, or at the level and the reference.

    The tolerance applies to the change between the two. For an interaction they are the product of its factors'
    ranges, and zero.
    """
    side: np.ndarray
    """For each row of the model matrix, 0 in the level or the upper half, 1 in the reference or the lower half, or -1.

    For an interaction, 0 where that holds for every factor, and 1 in its other combinations.
    """
    level: str
    reference: str
    """What the two ends are called, such as "KO" and "WT", or "24" and "3"."""
    sources: list[str]
    """The columns of ``obs`` behind it."""
    span: float
    """The range of its covariate, or the product of their ranges; 1 for levels and curves. The effect is per unit."""
    is_interaction: bool


@dataclass(frozen=True)
class ModelMatrix:
    """The design of some cells."""

    values: np.ndarray
    """Cells x columns, of full rank and in the covariates' own units. The first column is the intercept."""
    tested: list[TestedTerm]
    sources: list[str]
    """The columns of ``obs`` that it was made from."""


def model_matrix(
    adata: AnnData,
    design: str,
    coef: str | Sequence[str] | None,
    cells: np.ndarray,
    donors: np.ndarray | None = None,
    min_cells: int = 1,
) -> ModelMatrix:
    """Build the design of the flagged `cells`. `donors` codes those cells' donors. `coef` defaults to the last term."""
    parsed = parsed_terms(design)
    factors = {text: is_column for term in parsed for text, is_column in term.items()}
    predictors = {text: predictor(adata, text, is_column, cells) for text, is_column in factors.items()}
    for one in predictors.values():
        _check_varies(one)
    terms = [tuple(predictors[text] for text in term) for term in parsed]

    blocks = [_blocks(term, parsed, donors) for term in terms]
    by_term = [np.hstack([_crossed([piece.columns for piece in block]) for block in own]) for own in blocks]
    _check_rank(terms, by_term)
    values = np.hstack([np.ones((cells.sum(), 1)), *by_term])
    if len(values) <= values.shape[1]:
        raise ValueError(f"`design` has {values.shape[1]} columns for {len(values)} cells. Take terms out of it.")

    tested, starts = {}, np.cumsum([1, *(own.shape[1] for own in by_term)])
    for index, spelling, wanted in _chosen(coef, terms, blocks):
        _check_reference_present(terms[index])
        columns = np.arange(starts[index], starts[index + 1]).reshape(len(blocks[index]), -1)
        for position in wanted:
            block = blocks[index][position]
            term = tested[index, position] = _tested(block, spelling, columns[position])
            _check_sides(term.label, block, donors, min_cells)
            if donors is not None:
                _check_donors(term, values, donors)
    sources = list(dict.fromkeys(name for one in predictors.values() for name in one.sources))
    return ModelMatrix(values, list(tested.values()), sources)


def parsed_terms(design: str) -> list[dict[str, bool]]:
    """Return each term's factors, and whether each is the plain name of a column. Interactions come last."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    example = "Write a formula such as '~ sex + age', with nothing before the '~', and give donors as `replicate_key`."
    if not isinstance(design, str):
        raise ValueError(f"`design` must be text, not {type(design).__name__}. {example}")
    try:
        terms = list(Formula(design, _parser=DefaultFormulaParser(feature_flags=set())))
    except (FormulaicError, SyntaxError) as error:
        cause, odd = str(error).splitlines()[0], "Put odd names and Python's keywords in backticks, as in 'C(`class`)'."
        raise ValueError(f"`design={design!r}` cannot be read: {cause} {example} {odd}") from None
    if not terms or terms[0] != "1":
        raise ValueError(f"`design={design!r}` has no intercept, from which effects are measured. Drop '0 +' or '- 1'.")
    if len(terms) == 1:
        raise ValueError(f"`design={design!r}` has no term to test. {example}")
    return [{one.expr: one.eval_method.value == "lookup" for one in term.factors} for term in terms[1:]]


class _FactorPiece(NamedTuple):
    """One factor's part in a comparison: a covariate, or one level. The fields are those of `TestedTerm`."""

    predictor: Predictor
    columns: np.ndarray
    ends: np.ndarray
    side: np.ndarray
    level: str
    reference: str
    suffix: str = ""
    """Tells it from the factor's other levels."""


def _blocks(term: Term, parsed: list[dict[str, bool]], donors: np.ndarray | None) -> list[tuple[_FactorPiece, ...]]:
    """Split a term into its comparisons, by R's rule.

    A factor is contrasted with its first level if the model has the term without it. Otherwise, as for `sex` in
    ``~ sex + sex:age``, each of its levels has columns of its own.
    """
    present = [set(), *map(set, parsed)]
    pieces = [
        _levels(one, {other.text for other in term} - {one.text} in present)
        if isinstance(one.values, pd.Categorical)
        else [_covariate(one, donors)]
        for one in term
    ]
    return list(product(*pieces))


def _levels(factor: Predictor, contrasted: bool) -> list[_FactorPiece]:
    values = pd.Categorical(factor.values)
    levels = list(values.remove_unused_categories().categories)
    reference = levels.pop(0) if contrasted else ""
    is_only_one = contrasted and len(values.categories) == 2
    return [
        _FactorPiece(
            factor,
            columns=np.asarray(values == level, float)[:, None],
            ends=np.array([[1.0], [0.0]]),
            side=np.select([values == level, values == reference], [0, 1], -1),
            level=level,
            reference=reference or level,
            suffix="" if is_only_one else f"[{level}]",
        )
        for level in levels
    ]


def _covariate(covariate: Predictor, donors: np.ndarray | None) -> _FactorPiece:
    values = np.asarray(covariate.values)
    columns = values[:, None] if covariate.curve is None else covariate.curve
    # The halves are as even as ties allow. A donor counts once for each value that it has.
    counted = values if donors is None else np.unique(np.column_stack([values, donors]), axis=0)[:, 0]
    distinct, times = np.unique(counted, return_counts=True)
    cut = distinct[np.argmin(np.abs(np.cumsum(times)[:-1] - len(counted) / 2))]
    ends, side = columns[[values.argmax(), values.argmin()]], np.where(values > cut, 0, 1)
    names = (f"{values.max():.4g}", f"{values.min():.4g}") if covariate.is_straight else ("peak", "trough")
    return _FactorPiece(covariate, columns, ends, side, *names)


def _crossed(matrices: list[np.ndarray]) -> np.ndarray:
    """Multiply every column of each matrix by every column of the others."""
    return reduce(lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(left), -1), matrices)


def _tested(block: tuple[_FactorPiece, ...], spelling: dict[str, str], columns: np.ndarray) -> TestedTerm:
    ends, sides = block[0].ends, np.array([piece.side for piece in block])
    if len(block) > 1:
        ends = _crossed([piece.ends[:1] - piece.ends[1:] for piece in block]) * [[1], [0]]
    side = np.where(sides.min(axis=0) < 0, -1, sides.max(axis=0))
    pieces = _in_order(block, spelling)
    level, reference = ":".join(one.level for one in pieces), ":".join(one.reference for one in pieces)
    sources = list(dict.fromkeys(name for piece in pieces for name in piece.predictor.sources))
    span = float(np.prod([np.ptp(piece.predictor.values) for piece in block if piece.predictor.is_straight]))
    return TestedTerm(_label(block, spelling), columns, ends, side, level, reference, sources, span, len(block) > 1)


def _in_order(block: tuple[_FactorPiece, ...], spelling: dict[str, str]) -> list[_FactorPiece]:
    return [piece for text in spelling for piece in block if piece.predictor.text == text]


def _label(block: tuple[_FactorPiece, ...], spelling: dict[str, str]) -> str:
    return ":".join(spelling[piece.predictor.text] + piece.suffix for piece in _in_order(block, spelling))


def _written(term: Term) -> str:
    return ":".join(one.text for one in term)


def _chosen(
    coef: str | Sequence[str] | None, terms: list[Term], blocks: list[list[tuple[_FactorPiece, ...]]]
) -> list[tuple[int, dict[str, str], list[int]]]:
    """Return, for each name in `coef`, its term, how it spells each factor, and which of the comparisons it means."""
    if coef is None:
        plain = {one.text: one.text if one.is_straight else one.name for one in terms[-1]}
        return [(len(terms) - 1, plain, list(range(len(blocks[-1]))))]
    names = list(coef) if pd.api.types.is_list_like(coef) else [coef]
    return [_named(str(name), terms, blocks) for name in names or [""]]


def _named(name: str, terms: list[Term], blocks: list[list[tuple[_FactorPiece, ...]]]) -> tuple[int, dict, list[int]]:
    def matches(text: str) -> bool:
        return re.sub(r"[\s`'\"]", "", text) == re.sub(r"[\s`'\"]", "", name)

    for by_column in (False, True):
        found = {}
        for index, term in enumerate(terms):
            for spelling in _spellings(term, by_column):
                if matches(":".join(spelling.values())):
                    found[index] = {term[0].text: name} if len(term) == 1 else spelling, list(range(len(blocks[index])))
                elif wanted := [at for at, block in enumerate(blocks[index]) if matches(_label(block, spelling))]:
                    found[index] = spelling, wanted
        if len(found) == 1:
            ((index, meaning),) = found.items()
            return index, *meaning
    problem, known = "could mean several terms" if found else "is no term", listing(map(_written, terms), 20)
    raise ValueError(f"`coef` names {name!r}, which {problem} of `design`. Choose among {known}.")


def _spellings(term: Term, by_column: bool) -> Iterator[dict[str, str]]:
    """Yield the term's factors in every order, each by its text or, if allowed, by its column."""
    for order in permutations(term):
        for words in product(*([one.text, one.name][: 1 + by_column] for one in order)):
            yield {one.text: word for one, word in zip(order, words, strict=True)}


def _check_varies(one: Predictor) -> None:
    distinct = pd.unique(one.values)
    if len(distinct) < 2:
        raise ValueError(
            f"{one.text!r} is {listing(distinct)} in every cell, so it has no effect to estimate. "
            "Take this constant term out of `design`."
        )
    if isinstance(one.values, pd.Categorical) and len(distinct) > min(MAX_LEVELS, max(len(one.values) / 2, 2)):
        raise ValueError(
            f"{one.text!r} in `design` has {len(distinct):,} levels among {len(one.values):,} cells: "
            f"{listing(distinct, 4)}. If they are measurements, convert the column to numbers; else take it out."
        )
    if one.curve is not None and one.curve.shape[1] >= len(distinct):
        raise ValueError(
            f"{one.text!r} in `design` is more flexible than the {len(distinct)} distinct values of {one.name!r} "
            f"allow. Lower its `df` or `degree`, or use {one.name!r} itself."
        )


def _check_rank(terms: list[Term], by_term: list[np.ndarray]) -> None:
    """Name the first term that the earlier ones determine."""
    for term, columns in zip(terms, by_term, strict=True):
        levels = [one.values.remove_unused_categories() for one in term if isinstance(one.values, pd.Categorical)]
        seen = len(set(zip(*(one.codes for one in levels), strict=True))) or 1
        if seen < np.prod([len(one.categories) for one in levels]) or (np.ptp(columns, axis=0) == 0).any():
            raise ValueError(
                f"{_written(term)!r} in `design` cannot be estimated: some of its combinations have no cells. "
                "Take it out, or drop the levels that are not crossed with the others."
            )
    owner = np.repeat(np.arange(len(terms)), [columns.shape[1] for columns in by_term])
    correlation = np.atleast_2d(np.corrcoef(np.hstack(by_term), rowvar=False))
    for index, term in enumerate(terms):
        size = (owner <= index).sum()
        eigenvalues, vectors = np.linalg.eigh(correlation[:size, :size])
        involved = (vectors[:, eigenvalues < _COLLINEAR] ** 2).sum(axis=1) > _COLLINEAR
        if others := sorted(set(owner[:size][involved]) - {index}):
            raise ValueError(
                f"{_written(term)!r} is confounded with {listing(_written(terms[at]) for at in others)}: one follows "
                "from the other, so their effects cannot be told apart. Take one out of `design`; the other's effect "
                "will then include it. Donors, and plates that hold one condition each, belong in `replicate_key`."
            )
        if involved.any():
            remedy = "Write it with '*', which adds its factors as terms" if len(term) > 1 else "Lower its `df`"
            raise ValueError(f"{_written(term)!r} in `design` has more columns than can be estimated. {remedy}.")


def _check_reference_present(term: Term) -> None:
    for one in term:
        if isinstance(one.values, pd.Categorical) and not (one.values.codes == 0).any():
            raise ValueError(
                f"No cell has {one.values.categories[0]!r}, the reference level of {one.name!r}. "
                f'Choose another in `design`, as in "C({one.name}, {one.values[0]!r})".'
            )


def _check_sides(label: str, block: tuple[_FactorPiece, ...], donors: np.ndarray | None, min_cells: int) -> None:
    """Ask of each side, or each combination of sides, what a comparison of groups asks of it."""
    sides = np.array([piece.side for piece in block]).T
    for corner in product(*(np.unique(piece.side[piece.side >= 0]) for piece in block)):
        members = (sides == corner).all(axis=1)
        where = " and ".join(_side_name(piece, side) for piece, side in zip(block, corner, strict=True))
        if (size := members.sum()) < min_cells:
            raise ValueError(
                f"Cannot test {label!r}: {where} has {size} cell{'s' * int(size != 1)}, and `min_cells` is "
                f"{min_cells}. Drop or merge so small a level."
            )
        if donors is not None and len(np.unique(donors[members])) < 2:
            raise ValueError(
                f"Cannot test {label!r}: {where} has only one donor or replicate in `replicate_key`, and each side "
                "needs two. Without `replicate_key`, the results would hold for these donors alone."
            )


def _side_name(piece: _FactorPiece, side: int) -> str:
    if isinstance(piece.predictor.values, pd.Categorical):
        return f"the level {(piece.level, piece.reference)[side]!r}"
    return f"the {('upper', 'lower')[side]} half of {piece.predictor.name!r}"


def _check_donors(term: TestedTerm, values: np.ndarray, donors: np.ndarray) -> None:
    """Refuse a term that varies only between donors, if the design leaves no donor to show their scatter."""
    scaled = pd.DataFrame(values / np.abs(values).max(axis=0))
    within = (scaled - scaled.groupby(donors).transform("first")).to_numpy()
    products = within.T @ within / len(within)

    def rank(columns: np.ndarray) -> int:
        return int(np.linalg.matrix_rank(products[np.ix_(columns, columns)], _COLLINEAR, hermitian=True))

    every = np.arange(values.shape[1])
    n_between, n_donors = len(every) - rank(every), len(np.unique(donors))
    varies_within = rank(every) - rank(np.setdiff1d(every, term.columns)) == len(term.columns)
    if n_donors <= n_between and not varies_within:
        raise ValueError(
            f"Cannot test {term.label!r} with {n_donors} donors: `design` spends {n_between} columns on what differs "
            f"only between donors, which takes at least {n_between + 1}. Take such terms out of it, or add donors."
        )
