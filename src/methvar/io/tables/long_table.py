"""Long tables, with a row per covered cell and feature."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd
import polars as pl
from anndata import AnnData

from methvar._checks import check_choice
from methvar._data import Data, Mask, feature_mask, get_counts, modality
from methvar._docs import documented
from methvar._logging import logger
from methvar._paths import StrPath, as_path
from methvar.core.counts.tiles import Tile
from methvar.genome.contexts import context_name
from methvar.io.annotation.regions import COORDINATES
from methvar.io.commit import READ_FROM, check_replaceable

from .columns import beside
from .headers import HEADERS, ROW_NAMES, find_column, name_key
from .layout import TOTALS
from .matrix import RepeatedEntry, coordinates_from_names, count_data, layers_from_entries, repeat_error
from .origin import WIDTHS, starts_from_zero
from .text import Kind, Table, escaped, open_table, to_polars, write_batches

_PER_ENTRY = set(map(name_key, [ROW_NAMES, "rate", "percent", "fraction", "nonmet_reads", "unmethylated"]))
_PER_FEATURE = {"context", "unit", "anno", "strand", *COORDINATES, *WIDTHS}
_SCNMT = ["cell", "feature", "anno", "mc", "cov", "percent"]


def read_table(
    path: StrPath,
    *,
    feature: str | None = None,
    cell: str | None = None,
    mc: str | None = None,
    cov: str | None = None,
    context: str | None = None,
    coordinates: Literal["bed", "1-based"] | None = None,
) -> AnnData:
    r"""Read a long table with a row per covered cell and feature.

    Parameters
    ----------
    path
        A plain or gzipped table, or a workbook. scMET's layout (``Feature``, ``Cell``, ``total_reads``, ``met_reads``)
        and scNMT's headerless one (cell, feature, annotation, methylated, total, percent) need no options.
    feature, cell
        The columns of names. Without a header, columns are called ``"column 1"``, ``"column 2"`` and so on.
    mc, cov
        The columns of methylated and total counts.
    context
        The sequence context to record in ``var``: one that :func:`read_calls` takes, such as ``"CH"``, or ``"m6A"``.
        Tools assume CG without it.
    coordinates
        Take ``chrom``, ``start`` and ``end`` from feature names such as ``chr1:100-200``, whose numbers are ``"bed"``
        (0-based, half-open) or ``"1-based"`` (both ends included). They are stored 0-based and half-open.

    Returns
    -------
    Cells by features in order of appearance, with ``layers["mc"]`` and ``layers["cov"]``, which are 0 for pairs that
    the table lacks. Other columns go to ``var`` if constant within each feature, or to ``obs`` if constant within each
    cell. If a column ``anno`` tells apart features that share a name, all are named ``anno:name``.

    Examples
    --------
    >>> import methvar as mv
    >>> from pathlib import Path
    >>> _ = Path("counts.csv").write_text("Feature,Cell,total_reads,met_reads\nf1,c1,10,7\nf2,c2,4,0\n")
    >>> mv.io.read_table("counts.csv").layers["cov"].tolist()
    [[10, 0], [0, 4]]
    """
    if coordinates is not None:
        check_choice("coordinates", coordinates, ["bed", "1-based"])
    if context not in (None, "m6A"):
        context = context_name(context)
    given = {"feature": feature, "cell": cell, "cov": cov, "mc": mc}
    headers = {role: HEADERS["long table"][role] if name is None else (name,) for role, name in given.items()}
    table = open_table(path, names=chain(*headers.values()), header_optional=True)
    is_scnmt = not table.has_header and not any(given.values())
    frame, extras = _read_scnmt(table) if is_scnmt else _read_named(table, headers)
    if (bad := frame["mc"] > frame["cov"]).any():
        row = frame.iloc[bad.argmax()]
        raise table.error(
            bad.argmax(),
            f"the methylated count, {row['mc']}, exceeds the total, {row['cov']}. `cov` must name methylated plus "
            "unmethylated counts; are the columns swapped?",
        )
    last = frame.iloc[-1]
    if {last["feature"].lower(), last["cell"].lower()} & set(TOTALS) and 2 * int(last["cov"]) == frame["cov"].sum():
        raise table.error(len(frame) - 1, "this is a row of totals. Remove it.")
    layers = _layers(table, frame, extras)
    place = {role: find_column(extras.columns, HEADERS["regions"][role], source=path) or "" for role in COORDINATES}
    obs, var = _annotations(frame, extras, per_feature={*_PER_FEATURE, *place.values()})
    is_placed = set(place.values()) <= set(var) and pd.api.types.is_numeric_dtype(var[place["start"]])
    if is_placed and starts_from_zero(var, table.columns, place) is False:
        var[place["start"]] -= 1
    if coordinates is not None:
        spans = coordinates_from_names(var.index, source=path)
        spans["start"] -= coordinates == "1-based"
        if (bad := (spans["start"] < 0) | (spans["end"] <= spans["start"])).any():
            raise ValueError(f"{path}: {bad.idxmax()!r} is not a {coordinates} span. Check `coordinates`.")
        var = beside(var, dict(spans.items()))
    adata = count_data(layers, obs, var, context=context, unit="sites" if is_scnmt else None)
    adata.uns["read_table"] = {READ_FROM: [str(as_path(path).absolute())]}
    return adata


@documented
def write_table(adata: Data, path: StrPath, *, mask_var: Mask = None, mod: str | None = None) -> None:
    """Write the counts as scMET's long table: ``Feature``, ``Cell``, ``total_reads`` and ``met_reads``.

    There is a row for each observed entry, so entries below the ``min_cov`` of :func:`methvar.pp.filter` are left out.

    Parameters
    ----------
    adata
        Counts in ``layers["mc"]`` and ``layers["cov"]``. Lazy layers are streamed.
    path
        The file to write: comma-separated for ``.csv``, else tab-separated, and gzipped if it ends in ``.gz``.
    mask_var
        The features to write, such as ``"pass_filter"``. By default, all.
    {mod}

    Examples
    --------
    >>> import methvar as mv
    >>> mv.io.write_table(mv.datasets.simulate(n_cells=20, n_features=30), "counts.tsv.gz")
    >>> mv.io.read_table("counts.tsv.gz").shape
    (20, 30)
    """
    adata = modality(adata, mod)
    check_replaceable(path, adata, first_line=r"Feature[,\t]Cell[,\t]total_reads[,\t]met_reads\n")
    selected = np.flatnonzero(feature_mask(adata, mask_var))
    counts = get_counts(adata).select(selected)
    for axis, names in [("obs", adata.obs_names), ("var", adata.var_names[selected])]:
        if not names.is_unique:
            raise ValueError(f"`{axis}_names` repeat, so rows would be ambiguous. Call `{axis}_names_make_unique()`.")
    cells, features = escaped(to_polars(adata.obs_names)), escaped(to_polars(adata.var_names[selected]))

    def batches() -> Iterator[pl.DataFrame]:
        for rows, cols, (row, col, mc, cov) in counts.map(_observed_entries, "Writing counts"):
            names = {"Feature": features[cols].gather(col), "Cell": cells[rows].gather(row)}
            yield pl.DataFrame(names | {"total_reads": cov, "met_reads": mc})

    write_batches(batches(), path)


def _observed_entries(tile: Tile) -> tuple[np.ndarray, ...]:
    col, row = np.nonzero(tile.cov.T > 0)
    return row, col, tile.mc[row, col], tile.cov[row, col]


def _read_named(table: Table, headers: dict[str, tuple[str, ...]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the four columns, named by role, and the others that may describe cells or features."""
    roles = {
        table.require(*names, remedy=f"Name the right one with `{role}=`; rates cannot stand in for counts."): role
        for role, names in headers.items()
    }
    if len(roles) < len(headers):
        raise ValueError("`feature`, `cell`, `mc` and `cov` must name four different columns.")
    kinds: dict[str, Kind] = {name: "count" if role in ("mc", "cov") else "label" for name, role in roles.items()}
    others = [name for name in table.columns if name not in roles and name_key(name) not in _PER_ENTRY]
    frame = table.read(kinds | dict.fromkeys(others if table.has_header else [], "guess"))
    core = pd.DataFrame({role: frame.pop(name) for name, role in roles.items()}, copy=False)
    known = {name.lower(): name for name in frame if name.lower() in _PER_FEATURE and name.lower() not in frame}
    return core, frame.rename(columns={name: lower for lower, name in known.items()})


def _read_scnmt(table: Table) -> tuple[pd.DataFrame, pd.DataFrame]:
    if len(table.columns) != len(_SCNMT):
        raise ValueError(
            f"{table.path} has no header, and not the six columns of an scNMT feature table. Add a header (Feature, "
            "Cell, total_reads, met_reads), or name columns by position, as in `mc='column 4'`."
        )
    kinds: list[Kind] = ["label", "label", "label", "count", "count", "number"]
    frame = table.read(dict(zip(table.columns, kinds, strict=True)))
    frame.columns = _SCNMT
    # Only the percentage shows that the two counts are the methylated and the total, in that order.
    percent = frame.pop("percent")
    misfit = (100.0 * frame["mc"] / frame["cov"] - percent).abs() > 1
    if misfit.any():
        raise table.error(
            misfit.argmax(),
            "column 6 is not column 4 as a percentage of column 5, as in an scNMT feature table. Add a header, or "
            "name columns by position, as in `mc='column 4'`.",
        )
    return frame, frame.pop("anno").to_frame()


def _layers(table: Table, frame: pd.DataFrame, extras: pd.DataFrame) -> dict[str, Any]:
    """Build the layers. Features in `frame` are renamed if their class is needed to tell them apart."""

    def place() -> dict[str, Any]:
        cells, features = frame["cell"].array, frame["feature"].array
        shape = len(cells.categories), len(features.categories)
        return layers_from_entries(
            cells.codes, features.codes, *(frame[c].to_numpy() for c in ("mc", "cov")), shape=shape
        )

    try:
        try:
            return place()
        except RepeatedEntry:
            if "anno" not in extras or extras["anno"].isna().any():
                raise
            # scNMT gives a gene's promoter and its body the same id.
            frame["feature"] = _qualified(frame["feature"].array, pd.Categorical(extras["anno"]))
            return place()
    except RepeatedEntry as repeat:
        row = frame.iloc[repeat.args[0]]
        raise repeat_error(table, repeat, f"feature {row['feature']!r} in cell {row['cell']!r}") from None


def _qualified(names: pd.Categorical, classes: pd.Categorical) -> pd.Categorical:
    codes, pairs = pd.factorize(classes.codes.astype(np.int64) * len(names.categories) + names.codes)
    class_at, name_at = np.divmod(pairs, len(names.categories))
    return pd.Categorical.from_codes(codes, classes.categories[class_at].astype(str) + ":" + names.categories[name_at])


def _annotations(frame: pd.DataFrame, extras: pd.DataFrame, per_feature: set[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Move each extra column to the axis along which it is constant: if both, to cells unless it is `per_feature`."""
    axes = {role: frame[role].array for role in ("cell", "feature")}
    found = {role: pd.DataFrame(index=labels.categories) for role, labels in axes.items()}
    for name, values in extras.dropna(axis=1, how="all").items():
        codes = pd.factorize(values)[0]
        for role in ("feature", "cell") if name in per_feature else ("cell", "feature"):
            example = np.empty(len(found[role]), np.int64)
            example[axes[role].codes] = np.arange(len(codes))
            if np.array_equal(codes[example][axes[role].codes], codes):
                found[role][name] = values.array[example]
                break
        else:
            logger.info("Leaving out the column %r, which varies within both cells and features", name)
    return found["cell"], found["feature"]
