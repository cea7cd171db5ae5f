"""Turn covariates and classes in ``var`` into a design, and fitted weights back into the covariates' units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import listing
from methvar.core.scmet.problem import Design
from methvar.core.scmet.trend import split_weights

from .access import column
from .groups import labels

Columns = str | Sequence[str] | None
MAX_CLASSES = 100


@dataclass(frozen=True)
class NamedDesign:
    """A design with the names and units of its columns."""

    design: Design
    classes: list[str]
    mean: pd.DataFrame
    dispersion: pd.DataFrame

    def weights(self, weights: np.ndarray) -> dict[str, Any]:
        """Split the model's weights by role, per unit of each covariate as it was given."""
        n_classes = len(self.classes)
        w_mu, trends, dispersion = split_weights(weights, self.design)
        intercepts, slopes = np.split(w_mu, [n_classes])
        slopes = slopes / self.mean.std(ddof=0).to_numpy()
        return {
            "classes": self.classes,
            "w_mu": np.concatenate([intercepts - slopes @ self.mean.mean().to_numpy(), slopes]),
            "w_mu_names": (["intercept"] if n_classes == 1 else self.classes) + list(self.mean),
            "w_gamma": trends if n_classes == 1 else trends.reshape(n_classes, -1),
            "w_dispersion": dispersion / self.dispersion.std(ddof=0).to_numpy(),
            "w_dispersion_names": list(self.dispersion),
        }


def as_list(columns: Columns) -> list[str]:
    """Accept one name for a list of one."""
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def check_design(adata: AnnData, covariates: Columns, dispersion_covariates: Columns, trend_key: str | None) -> None:
    """Refuse unknown columns before any slow work starts."""
    named = {"covariates": covariates, "dispersion_covariates": dispersion_covariates, "trend_key": trend_key}
    for argument, names in named.items():
        for name in as_list(names):
            column(adata, "var", name, argument=argument)


def build_design(
    adata: AnnData,
    features: np.ndarray,
    covariates: Columns = None,
    dispersion_covariates: Columns = None,
    trend_key: str | None = None,
) -> NamedDesign:
    """Build the design of the features at these positions. Covariates are standardised, so units do not matter."""
    classes = pd.Categorical(["all"] * len(features))
    if trend_key is not None:
        classes = labels(adata, "var", trend_key, argument="trend_key", allow_missing=True)[features]
        classes = classes.remove_unused_categories()
        _refuse_missing(adata, features, classes.isna(), trend_key, "trend_key")
        if len(classes.categories) > MAX_CLASSES:
            raise ValueError(
                f"`trend_key={trend_key!r}` has {len(classes.categories):,} values, above the limit of {MAX_CLASSES}. "
                "Name a column of classes, such as promoter and enhancer."
            )
    mean = _regressors(adata, features, covariates, "covariates", classes)
    dispersion = _regressors(adata, features, dispersion_covariates, "dispersion_covariates", classes)
    design = Design.of(
        len(features), mean=_standardised(mean), dispersion=_standardised(dispersion), classes=classes.codes
    )
    return NamedDesign(design, list(classes.categories), mean, dispersion)


def _standardised(frame: pd.DataFrame) -> np.ndarray:
    return ((frame - frame.mean()) / frame.std(ddof=0)).to_numpy(float)


def _refuse_missing(adata: AnnData, features: np.ndarray, missing: np.ndarray, name: str, argument: str) -> None:
    if missing.any():
        raise ValueError(
            f"`var[{name!r}]` (from `{argument}`) is NaN or infinite for "
            f"{listing(adata.var_names[features[missing]])}. Fill in those values, or use `mask_var`."
        )


def _regressors(
    adata: AnnData, features: np.ndarray, names: Columns, argument: str, classes: pd.Categorical
) -> pd.DataFrame:
    frame = pd.DataFrame(index=range(len(features)))
    for name in as_list(names):
        values = column(adata, "var", name, argument=argument).iloc[features].reset_index(drop=True)
        numeric = pd.api.types.is_numeric_dtype(values)
        missing = ~np.isfinite(values.astype(float)) if numeric else values.isna()
        _refuse_missing(adata, features, missing.to_numpy(), name, argument)
        if values.nunique() == 1:
            raise ValueError(f"`var[{name!r}]` is constant over the fitted features. Remove it from `{argument}`.")
        if not numeric and values.nunique() > MAX_CLASSES:
            raise ValueError(f"`var[{name!r}]` (from `{argument}`) is text with many values. Convert it to numbers.")
        added = values if numeric else pd.get_dummies(values.astype(str), prefix=name, drop_first=True)
        frame = pd.concat([frame, added.astype(float)], axis=1)
        x = Design.of(len(features), mean=_standardised(frame), classes=classes.codes).mean
        if np.linalg.matrix_rank(x) < x.shape[1]:
            raise ValueError(
                f"`var[{name!r}]` follows from the other covariates or from `trend_key`. Remove it from `{argument}`."
            )
    return frame
