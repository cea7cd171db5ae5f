"""Count a source of cells into a zarr store, resumably, and open such a store lazily."""

import hashlib
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import zarr

from .._data import Data, mudata_defaults
from .._files import StrPath
from .._logging import logger, progress
from .._optional import require
from .._parallel import ordered_map, thread_count
from ..core.counts import TILE_ROWS
from ._call_counts import Matrix, RowCounter, Survey
from ._call_plan import Features
from ._call_result import as_mudata, build
from ._call_sources import Source
from ._resume import fingerprint

FORMAT_VERSION = 1
_LAYERS = ("mc", "cov")
_BLOCK_BYTES = 2**27  # whole rows of both layers, held by each of a few writers
_WRITERS = 4
_SAMPLE_CELLS = 8
_CHUNK_ENTRIES = 2**22


def count_to_zarr(source: Source, features: Features, uns: Mapping[str, Any], out: Path, n_jobs: int | None) -> Data:
    """Write the counts to `out`, which appears only when whole; until then the work is in ``<out>.partial``."""
    require("dask.array", extra="dask")
    options = repr((FORMAT_VERSION, source.options, source.contexts, source.unit, features.digest))
    inputs = repr([fingerprint(cell, options) for cell in source.cells]) + source.obs.to_csv()
    mark: dict[str, Any] = {"format_version": FORMAT_VERSION, "inputs": hashlib.sha256(inputs.encode()).hexdigest()}
    work = _work_folder(out)
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        if _mark(out) != mark:
            raise ValueError(
                f"{out} exists, and was not made from these files and options. Remove it, or change `out`."
            )
        logger.info("%s is already complete.", out)
        return read_zarr(out)

    survey, parts = Survey(source, features), []
    for part in source.parts(RowCounter(source.unit, features.plan), work / "cells", options, n_jobs):
        with _undamaged(part), part.open("rb") as file:
            row = file.readline()
            row.index(b"\n")
        survey.add(row)
        parts.append(part)
        if len(parts) == min(_SAMPLE_CELLS, len(source.cells)):
            _check_space(parts, len(source.cells), work)
    obs, modalities = survey.finish()

    shutil.rmtree(staging := work / "staging", ignore_errors=True)
    staging.mkdir()
    with mudata_defaults() if len(modalities) > 1 else nullcontext(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Writing zarr v2|Consolidated metadata")  # notices about zarr's versions
        build(obs, modalities, [{} for _ in modalities], source.unit, uns).write_zarr(store := staging / "store")
        root = zarr.open_group(store, mode="r+", use_consolidated=False)
        # Unwritten chunks would read as zeros, so an array joins the store only when it is whole.
        for modality in modalities:
            _write_layers(modality.matrix, parts, staging, root.metadata.zarr_format, n_jobs)
            group = root[f"mod/{modality.name}"] if len(modalities) > 1 else root
            layers = group.require_group("layers")  # type: ignore[union-attr]
            layers.attrs.update({"encoding-type": "dict", "encoding-version": "0.1.0"})
            for name in _LAYERS:
                (staging / name).rename(store / layers.path / name)
        root.attrs["methvar"] = mark
        zarr.consolidate_metadata(store)
    if out.exists():
        out.rmdir()
    store.rename(out)
    shutil.rmtree(work)
    return read_zarr(out)


def read_zarr(path: StrPath) -> Data:
    """Open counts in a zarr store without loading them.

    Parameters
    ----------
    path
        A store that :func:`methvar.io.read_calls` wrote with ``out=``, or any AnnData or MuData in zarr.

    Returns
    -------
    An AnnData or MuData whose ``layers`` and ``X`` are dask arrays, with everything else in memory.

    Examples
    --------
    >>> import methvar as mv
    >>> files = mv.datasets.simulate_calls("calls", n_cells=4, n_regions=50)
    >>> _ = mv.io.read_calls(files.sheet, regions=files.regions, out="counts.zarr")
    >>> mv.io.read_zarr("counts.zarr").layers["cov"].chunks
    ((4,), (50,))
    """
    require("dask.array", extra="dask")
    path = Path(path).absolute()
    if path.name.endswith(".partial") or (not path.exists() and _work_folder(path).exists()):
        raise ValueError(f"{path} is incomplete. Call `methvar.io.read_calls` again as before, and it will resume.")
    if not path.exists():
        raise FileNotFoundError(f"There is no store {path}. Check the path.")
    if (version := _mark(path).get("format_version", 0)) > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, and this methvar reads {FORMAT_VERSION}. Upgrade it.")
    root = zarr.open_group(path, mode="r")
    if "mod" not in root:
        return _lazy(root)
    mods: Any = root["mod"]
    modalities = {name: _lazy(mods[name]) for name in mods.attrs.get("mod-order", list(mods))}
    mdata = as_mudata(modalities, ad.io.read_elem(root["obs"]))
    for slot in ("obsm", "obsp", "uns"):
        getattr(mdata, slot).update(ad.io.read_elem(root[slot]) if slot in root else {})
    return mdata


def _lazy(group: Any) -> ad.AnnData:
    slots = {name: ad.io.read_elem(group[name]) for name in group if name not in ("X", "layers", "raw")}
    lazy = ad.experimental.read_elem_lazy
    if "X" in group and group["X"].attrs.get("encoding-type") != "null":
        slots["X"] = lazy(group["X"])
    return ad.AnnData(**slots, layers={name: lazy(group["layers"][name]) for name in group.get("layers", ())})


def _work_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.partial")


def _mark(path: Path) -> Any:
    try:
        return zarr.open_group(path, mode="r").attrs.get("methvar", {})
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} exists, but is not a zarr store. Check the path.") from error


def _check_space(sample: Sequence[Path], n_cells: int, work: Path) -> None:
    size = np.mean([part.stat().st_size for part in sample]) * n_cells
    written = sum(part.stat().st_size for part in work.glob("cells/*/[!.]*"))  # the rest is being written
    needed, free = 2.5 * size - written, shutil.disk_usage(work).free  # the rows, and the store with a margin
    logger.info("The store will take about %.3g GB, and twice that while it is written.", size / 1e9)
    if needed > free:
        raise ValueError(
            f"Writing the store needs about {needed / 1e9:.3g} GB, but {work.parent} has {free / 1e9:.3g} GB free. "
            "Make room, or change `out`."
        )


@contextmanager
def _undamaged(part: Path) -> Iterator[None]:
    """Discard a row that a crash of the machine left half written."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        part.unlink()
        raise ValueError(f"{part} was damaged and is now removed. Call again, and its cell is read anew.") from error


def _write_layers(matrix: Matrix, parts: Sequence[Path], folder: Path, zarr_format: Any, n_jobs: int | None) -> None:
    """Write chunks as tall as memory allows, since passes over counts do some work per feature and chunk."""
    dtype = np.dtype(matrix.dtype(len(parts)))
    fitting = max(_BLOCK_BYTES // (2 * dtype.itemsize * matrix.width), 1)
    height = min(2 ** int(np.log2(fitting)), TILE_ROWS, len(parts))
    across = -(-matrix.width * height // _CHUNK_ENTRIES)
    arrays = [
        zarr.create_array(
            folder / name,
            shape=(len(parts), matrix.width),
            chunks=(height, -(-matrix.width // across)),
            dtype=dtype,
            fill_value=0,
            zarr_format=zarr_format,
            attributes={"encoding-type": "array", "encoding-version": "0.2.0"},
        )
        for name in _LAYERS
    ]
    blocks = [(first, parts[first : first + height]) for first in range(0, len(parts), height)]
    written = ordered_map(
        partial(_write_block, matrix, arrays), blocks, n_jobs=min(thread_count(n_jobs), _WRITERS), distribute=True
    )
    for _ in progress(written, "Writing the store", total=len(blocks)):
        pass


def _write_block(matrix: Matrix, arrays: Sequence[zarr.Array], block: tuple[int, Sequence[Path]]) -> None:
    first, parts = block
    counts = np.zeros((2, len(parts), matrix.width), arrays[0].dtype)
    for at, part in enumerate(parts):
        with _undamaged(part):
            matrix.unpack(part.read_bytes(), *counts[:, at])
    for array, values in zip(arrays, counts, strict=True):
        for start in range(0, matrix.width, width := array.chunks[1]):  # zarr would copy every chunk at once
            array[first : first + len(parts), start : start + width] = values[:, start : start + width]
