"""Differential tests as they are stored, and as rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from methvar._checks import check_choice
from methvar.core.diff.outcome import EPSILON, TESTS, Outcome

from .groups import chosen_groups
from .records import stored


def diff_matrices(outcomes: list[Outcome], columns: np.ndarray, n_vars: int, method: str) -> dict[str, Any]:
    """Lay the outcomes at these `columns` out for ``varm``, as features x groups x tests."""

    def stacked(values: Iterable[np.ndarray], dtype: type, shape: tuple[int, ...]) -> np.ndarray:
        # Zeros take no memory until they are written to, which those of unobserved features never are.
        result: np.ndarray = np.zeros((n_vars, len(outcomes), *shape), dtype)
        if dtype is not bool:
            result.fill(np.nan)
        for index, part in enumerate(values):
            result[columns, index] = part
        return result

    def estimates(one: Outcome, side: int) -> np.ndarray:
        values = one.estimate[:, :n_tests, side]
        return np.where(np.arange(n_tests) == EPSILON, values, expit(values))

    n_tests = 1 if method == "fisher" else len(TESTS)
    return {
        "effect": stacked((one.effect[:, :n_tests] for one in outcomes), np.float32, (n_tests,)),
        "prob": stacked((one.prob[:, :n_tests] for one in outcomes), np.float32, (n_tests,)),
        "significant": stacked((one.significant[:, :n_tests] for one in outcomes), bool, (n_tests,)),
        "group": stacked((estimates(one, 0) for one in outcomes), np.float32, (n_tests,)),
        "reference": stacked((estimates(one, 1) for one in outcomes), np.float32, (n_tests,)),
        "pvalue": stacked((one.pvalue for one in outcomes), np.float64, ()) if method == "fisher" else None,
    }


def diff_rows(
    adata: AnnData, key: str, group: str | Sequence[str] | None, test: str | Sequence[str] | None
) -> pd.DataFrame:
    """Return the ranked table with each feature's ``position`` in ``var``, which is unique even if names are not."""
    result, matrices = stored_tests(adata, key)
    groups, tests = pd.Index(list(result["groups"])), pd.Index(list(result["tests"]))
    wanted_tests = list(tests) if test is None else list(dict.fromkeys(np.atleast_1d(test).tolist()))
    for name in wanted_tests or [None]:
        check_choice("test", name, tests)
    wanted_groups = chosen_groups(group, groups, "group")
    pairs = [(g, t) for g in groups.get_indexer(wanted_groups) for t in tests.get_indexer(wanted_tests)]
    effect, prob, calls = matrices["effect"], matrices["prob"], matrices["significant"]
    covered = {g: np.flatnonzero(matrices["cells"][:, g].any(axis=1)) for g in {g for g, _ in pairs}}

    def ranked(g: int, t: int) -> np.ndarray:
        j = covered[g]
        doubt = matrices["pvalue"][j, g] if "pvalue" in matrices else -prob[j, g, t]
        return j[np.lexsort((-np.abs(effect[j, g, t]), doubt, ~calls[j, g, t]))]

    j, lengths = np.concatenate([ranked(g, t) for g, t in pairs]), [len(covered[g]) for g, _ in pairs]
    g, t = np.repeat(pairs, lengths, axis=0).T
    effect, prob = effect[j, g, t].astype(float), prob[j, g, t].astype(float)
    table = {
        "position": j,
        "group": groups[g],
        "reference": result["params"]["reference"],
        "test": tests[t],
        "rank": np.concatenate([np.arange(1, length + 1) for length in lengths]),
        "effect": effect,
        "direction": pd.Categorical.from_codes(np.where(np.isnan(effect), -1, effect > 0), ["lower", "higher"]),
        "prob": prob,
        **({"pvalue": matrices["pvalue"][j, g]} if "pvalue" in matrices else {}),
        "significant": calls[j, g, t],
        "tested": np.isfinite(prob),
    }
    sides = ("group", "reference")
    table |= {f"estimate_{side}": matrices[side][j, g, t] for side in sides}
    table |= {f"rate_{side}": matrices[side][j, g, 0] for side in sides}
    table |= {f"n_cells_{side}": matrices["cells"][j, g, index] for index, side in enumerate(sides)}
    return pd.DataFrame(table, copy=False)


def stored_tests(adata: AnnData, key: str) -> tuple[Any, dict[str, np.ndarray]]:
    result = stored(adata, key, "diff")
    if f"{key}_significant" not in adata.varm:
        raise ValueError(f"`varm` lacks the results that go with `uns[{key!r}]`. Call `methvar.tl.diff` again.")
    names = ["effect", "prob", "significant", "group", "reference", "cells"]
    names += ["pvalue"] * (result["params"]["method"] == "fisher")
    return result, {name: np.asarray(adata.varm[f"{key}_{name}"]) for name in names}
