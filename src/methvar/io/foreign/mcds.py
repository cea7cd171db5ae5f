"""ALLCools' MCDS, in zarr or netCDF."""

import glob
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData

from methvar._checks import listing
from methvar._docs import documented
from methvar._logging import progress
from methvar._optional import require
from methvar._parallel import ordered_map, takes_n_jobs
from methvar._paths import StrPath, as_path
from methvar.core.counts.types import count_type
from methvar.io.annotation.regions import COORDINATES
from methvar.io.tables.columns import storable
from methvar.io.tables.matrix import count_data

_CONTEXTS = {"CGN": "CG", "HCGN": "CG", "WCGN": "CG", "CHN": "CH", "HCHN": "CH", "GCHN": "GpC", "GCYN": "GpC"}
_BLOCK_ENTRIES = 2**22


@takes_n_jobs
@documented
def read_mcds(
    path: StrPath | Sequence[StrPath],
    *,
    regions: str | None = None,
    context: str = "CG",
    lazy: bool = False,
    n_jobs: int | None = None,
) -> AnnData:
    """Read the counts of one region set and context from ALLCools' MCDS, in zarr or the older netCDF.

    Parameters
    ----------
    path
        An MCDS, or a list or glob of several with the same regions, which are joined on cells.
    regions
        The region set, such as ``"chrom100k"``. Needed if there are several.
    context
        ``"CG"``, ``"CH"``, ``"GpC"``, or an ``mc_type`` as the MCDS spells it, such as ``"CAN"``.
    lazy
        Leave the counts on disk as dask arrays, which tools stream. Needs the ``dask`` extra.
    {n_jobs}

    Returns
    -------
    Cells by regions, with counts of reads in ``layers["mc"]`` and ``layers["cov"]``, summed over strands. ``var`` has
    ``chrom``, ``start`` and ``end`` (0-based, half-open) where the MCDS does. Its other annotations of cells and
    regions go to ``obs`` and ``var``.

    Examples
    --------
    >>> import methvar as mv
    >>> import numpy as np
    >>> import zarr
    >>> labels = {"cell": ["a", "b"], "gene": ["Sox2"], "mc_type": ["CGN"], "count_type": ["mc", "cov"]}
    >>> store = zarr.open_group("brain.mcds/gene", zarr_format=2)
    >>> for name, values in labels.items():
    ...     _ = store.create_array(name, data=np.array(values), attributes={"_ARRAY_DIMENSIONS": [name]})
    >>> counts = np.array([1, 4, 6, 9]).reshape(2, 1, 1, 2)
    >>> _ = store.create_array("gene_da", data=counts, attributes={"_ARRAY_DIMENSIONS": list(labels)})
    >>> mv.io.read_mcds("brain.mcds").layers["cov"].tolist()
    [[4], [9]]
    """
    paths = _expand(path)
    parts, cell_frames, region_frames = zip(*(_describe(one, regions, context) for one in paths), strict=True)
    for one, part, other in zip(paths, parts, region_frames, strict=True):
        if not other.filter(COORDINATES).equals(region_frames[0].filter(COORDINATES)) or part.label != parts[0].label:
            raise ValueError(f"{one} and {paths[0]} have different regions or contexts. Read them separately.")
    obs, var = pd.concat(cell_frames), region_frames[0]
    if not obs.index.is_unique:
        repeated = obs.index[obs.index.duplicated()].unique()
        raise ValueError(f"The cells {listing(repeated, 3)} occur twice in {listing(paths, 3)}. List each MCDS once.")
    layers = _lazy_layers(parts) if lazy else _load(parts, (len(obs), len(var)))
    return count_data(layers, obs, var, context=_context(parts[0].label), unit="reads")


@dataclass(frozen=True)
class _McdsArray:
    """One context of a count array. It opens its file for each block, so that it can be sent to dask's workers."""

    path: Path
    variable: str
    label: str
    dims: tuple[str, ...]
    """``cell``, ``region``, ``count_type`` and the dimensions that `fixed` covers, in stored order."""
    fixed: dict[str, slice]
    layer_at: dict[str, int]
    shape: tuple[int, int]
    chunks: tuple[int, int]
    dtype: np.dtype
    """The type of lazy layers, which must suit any count that the stored type can hold."""
    layer: str = "cov"
    """The layer that indexing returns."""
    ndim = 2

    def __getitem__(self, span: tuple[slice, slice]) -> np.ndarray:
        at = self.layer_at[self.layer]
        return self.read(span, slice(at, at + 1))[0].astype(self.dtype, copy=False)

    def read(self, span: tuple[slice, ...], count_types: slice = slice(None)) -> np.ndarray:
        """Return count types x cells x regions."""
        index = self.fixed | {"cell": span[0], "region": span[1], "count_type": count_types}
        with _opened(self.path) as group:
            block = group[self.variable][tuple(index[dim] for dim in self.dims)]
        block = block.transpose([self.dims.index(dim) for dim in ("count_type", "cell", "region", *self.fixed)])
        if block.size > np.prod(block.shape[:3]):
            block = block.sum(axis=tuple(range(3, block.ndim)))
        block = block.reshape(block.shape[:3])
        with np.errstate(invalid="ignore"):
            counts = block.astype(np.int32)
        if counts.min(initial=0) < 0 or not np.array_equal(counts, block):
            raise ValueError(f"{self.path}: {self.variable!r} must hold whole counts from 0 to 2,147,483,647.")
        return counts


def _expand(path: StrPath | Sequence[StrPath]) -> list[Path]:
    paths = []
    for one in map(as_path, [path] if isinstance(path, str | os.PathLike) else path):
        matches = [str(one)] if one.exists() else sorted(glob.glob(str(one)))  # noqa: PTH207 (may be absolute)
        if not matches:
            raise FileNotFoundError(f"Nothing is found at {one}. Check the path.")
        paths += [Path(match).absolute() for match in matches]
    if not paths:
        raise ValueError("`path` is empty. Give at least one MCDS.")
    return paths


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        if path.is_dir():
            yield zarr.open_group(path, mode="r")
        else:
            with h5py.File(path) as file:
                yield file
    except (OSError, KeyError, RuntimeError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read as an MCDS in zarr or netCDF-4 ({error}). Is it complete?") from error


def _region_set(path: Path, regions: str | None) -> tuple[Path, str]:
    """Find the store that holds a region set's counts, and the set's name."""
    if path.is_dir():
        stores = {array.name.removesuffix("_da"): array.parent for array in [*path.glob("*/*_da"), *path.glob("*_da")]}
    else:
        with _opened(path) as group:
            stores = {name.removesuffix("_da"): path for name in group if name.endswith("_da")}
    if not stores:
        raise ValueError(f"{path} holds no counts. Give an MCDS that was made with ALLCools' 'count' quantifier.")
    if regions is None and len(stores) == 1:
        (regions,) = stores
    if regions not in stores:
        raise ValueError(f"`regions` is {regions!r}; {path} has counts for {listing(sorted(stores), 20)}. Name one.")
    return stores[regions], regions


def _describe(path: Path, regions: str | None, context: str) -> tuple[_McdsArray, pd.DataFrame, pd.DataFrame]:
    store, regions = _region_set(path, regions)
    with _opened(store) as group:
        array = group[f"{regions}_da"]
        dims = _dims(array)
        cell_dims = set(dims) - {regions, "mc_type", "count_type", "strand_type"}
        if len(cell_dims) != 1 or not {regions, "count_type"} <= set(dims):
            raise ValueError(f"{store} has the dimensions {listing(dims)}, which are not those of an MCDS.")
        (cell_dim,) = cell_dims
        if "mc_type" not in group:
            raise ValueError(f"{store} does not say which context it holds. Save it with its coordinate 'mc_type'.")
        types, count_types = (list(_values(group[dim])) for dim in ("mc_type", "count_type"))
        labels = [context] if context in types else [label for label in types if _context(label) == context]
        if len(labels) != 1:
            raise ValueError(f"`context` is {context!r}; {store} has {listing(types)}. Name one of these.")
        if not {"mc", "cov"} <= set(count_types):
            raise ValueError(f"{store} has the count types {listing(count_types)}; 'mc' and 'cov' are both needed.")
        chosen = types.index(labels[0])
        fixed = {"mc_type": slice(chosen, chosen + 1)} if "mc_type" in dims else {}  # selecting one leaves a scalar
        if "strand_type" in dims:
            strands = list(_values(group["strand_type"]))
            both = strands.index("both") if "both" in strands else None
            fixed["strand_type"] = slice(None) if both is None else slice(both, both + 1)
        obs, var = _annotations(group, cell_dim), _annotations(group, regions)
        stored = array.chunks or (1,) * len(dims)
        largest = np.iinfo(array.dtype if array.dtype.kind in "iu" else np.int32).max
    var = storable(var.rename(columns=lambda name: name.removeprefix(f"{regions}_").removeprefix("bin_")))
    var = var.astype(dict.fromkeys(var.filter(["start", "end"]), np.int64))
    if "chrom" in var:
        var["chrom"] = var["chrom"].astype(str).astype("category")
    shape = len(obs), len(var)
    matrix = _McdsArray(
        store,
        f"{regions}_da",
        labels[0],
        tuple({cell_dim: "cell", regions: "region"}.get(dim, dim) for dim in dims),
        fixed,
        {name: count_types.index(name) for name in ("mc", "cov")},
        shape,
        _block_shape(shape, stored[dims.index(cell_dim)], stored[dims.index(regions)]),
        count_type(largest),
    )
    return matrix, obs, var


def _context(label: str) -> str:
    return _CONTEXTS.get(label, label.rstrip("N"))


def _dims(array: Any) -> list[str]:
    """Name an array's dimensions, as netCDF-4 and xarray record them."""
    if isinstance(array, h5py.Dataset):
        return [array.name[1:]] if array.is_scale else [dim[0].name[1:] for dim in array.dims if len(dim)]
    return list(array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None) or [])


def _values(array: Any) -> np.ndarray:
    values = np.atleast_1d(array[...])
    if values.dtype.kind in "biuf":
        return values
    return np.array([value.decode() if isinstance(value, bytes) else value for value in values.tolist()], object)


def _annotations(group: Any, dim: str) -> pd.DataFrame:
    arrays = {name: group[name] for name in sorted(group) if name != dim}
    columns = {
        name: _values(array) for name, array in arrays.items() if hasattr(array, "dtype") and _dims(array) == [dim]
    }
    return pd.DataFrame(columns, index=pd.Index(_values(group[dim])).astype(str))


def _block_shape(shape: tuple[int, int], rows: int, cols: int) -> tuple[int, int]:
    """Join stored chunks into blocks that are worth a task, so that none is split and read twice."""
    cols = min(shape[1], cols * max(_BLOCK_ENTRIES // (rows * cols), 1))
    return min(shape[0], rows * max(_BLOCK_ENTRIES // (rows * cols), 1)), cols


def _lazy_layers(parts: Sequence[_McdsArray]) -> dict[str, Any]:
    da = require("dask.array", extra="dask")

    def lazy(part: _McdsArray) -> Any:
        return da.from_array(part, part.chunks, fancy=False, meta=np.empty((0, 0), part.dtype), name=False)

    return {name: da.concatenate([lazy(replace(part, layer=name)) for part in parts]) for name in ("mc", "cov")}


def _load(parts: Sequence[_McdsArray], shape: tuple[int, int]) -> dict[str, np.ndarray]:
    layers = {name: np.empty(shape, np.int32) for name in ("mc", "cov")}
    tasks, first = [], 0
    for part in parts:
        spans = (
            [slice(at, at + size) for at in range(0, n, size)] for n, size in zip(part.shape, part.chunks, strict=True)
        )
        tasks += [(part, slice(first, first + part.shape[0]), span) for span in product(*spans)]
        first += part.shape[0]

    def fill(task: tuple[_McdsArray, slice, tuple[slice, ...]]) -> None:
        part, cells, span = task
        block = part.read(span)
        for name, layer in layers.items():
            layer[cells][span] = block[part.layer_at[name]]

    list(progress(ordered_map(fill, tasks), "Reading counts", total=len(tasks)))
    return layers
