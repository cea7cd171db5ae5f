"""All that tells a MuData from an AnnData. mudata is slow to import, so that waits until it is needed."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from methvar._checks import listing
from methvar._optional import require

from .access import Data, table

_TOTALS = ("mc_", "cov_", "n_sites")
"""A reader's totals, which tools use unasked. In a MuData they may be those of another modality."""


def modalities(data: Data) -> dict[str, AnnData]:
    """Return each modality by its name. An AnnData is the one modality ``""``."""
    if isinstance(data, AnnData):
        return {"": data}
    if not hasattr(data, "mod"):
        raise ValueError(f"Expected an AnnData or a MuData, not {type(data).__name__}.")
    return dict(data.mod)


def writable(data: Data, mod: str | None) -> AnnData:
    """Return the modality itself, to change it."""
    parts = modalities(data)
    if isinstance(data, AnnData):
        if mod is not None:
            raise ValueError(f"`mod` is {mod!r}, but the data are an AnnData. Leave `mod` out, or pass a MuData.")
        return data
    if mod not in parts:
        raise ValueError(f"`mod` is {mod!r}; name one of this MuData's modalities: {listing(parts)}.")
    return parts[mod]


def modality(data: Data, mod: str | None) -> AnnData:
    """Return the modality to read from. Its ``obs`` also shows the annotations that only the MuData has."""
    adata = writable(data, mod)
    borrowed = [name for name in data.obs.columns if name not in adata.obs and not str(name).startswith(_TOTALS)]
    if not borrowed or not data.obs_names.is_unique:
        return adata
    reader = copy.copy(adata)  # which shares every array, where a new AnnData would load backed ones
    reader._obs = pd.concat([table(adata, "obs"), data.obs[borrowed].reindex(adata.obs_names)], axis=1)
    return reader


def joint_or_modality(data: Data, mod: str | None, key: str) -> Data:
    """Return what holds the result under `key`: without `mod`, that may be a MuData itself."""
    return data if mod is None and key in getattr(data, "uns", ()) else modality(data, mod)


def with_rna(data: Data, mod: str | None, rna: "str | AnnData") -> tuple[AnnData, AnnData]:
    """Return the methylation and the RNA. Of two modalities, the first needs no name."""
    if not isinstance(rna, str):
        return modality(data, mod), modality(rna, None)
    if isinstance(data, AnnData):
        raise ValueError("Pass a MuData that has an RNA modality, or give the RNA's AnnData as `rna`.")
    if rna not in modalities(data):
        raise ValueError(f"`rna` is {rna!r}; name one of the modalities: {listing(data.mod)}.")
    others = [name for name in data.mod if name != rna]
    return modality(data, others[0] if mod is None and len(others) == 1 else mod), modality(data, rna)


def cell_positions(data: Data, parts: Mapping[Any, AnnData]) -> dict[Any, np.ndarray]:
    """Return the positions of these modalities' cells in the MuData."""
    check_unique_cells(data)
    cells = {name: data.obs_names.get_indexer(part.obs_names) for name, part in parts.items()}
    times_seen = np.bincount(np.concatenate(list(cells.values())) + 1)[1:]
    for name, part in parts.items():
        if (cells[name] < 0).any():
            raise ValueError(f"Modality {name!r} has cells that the MuData does not list. Call its `update()`.")
        if len(parts) > 1 and not (times_seen[cells[name]] > 1).any():
            raise ValueError(
                f"Modality {name!r} shares no cells with the others: its cells are named {listing(part.obs_names[:3])} "
                "and so on. Give a cell the same `obs_names` entry in every modality."
            )
    return cells


def check_unique_cells(data: Data) -> None:
    """Refuse cells that cannot be paired by name."""
    if not (names := data.obs_names).is_unique:
        raise ValueError(f"Cell names repeat: {listing(names[names.duplicated()])}. Make them unique.")


def check_resizable(data: Data, step: str) -> None:
    """Refuse objects whose shape or ``X`` cannot be changed in place."""
    if data.isbacked or (data.is_view and not isinstance(data, AnnData)):
        remedy = "`.to_memory()`, or open it with `methvar.io.read_zarr`" if data.isbacked else "`.copy()` first"
        raise ValueError(f"`{step}` cannot change a backed object or a view of a MuData. Call {remedy}.")


def copied(data: Data) -> Data:
    """Copy an AnnData or a MuData."""
    with defaults_for(data):
        return data.copy()


def keep_features(data: Data, mod: str | None, keep: np.ndarray) -> None:
    """Drop features in place, keeping a MuData's own index in step."""
    if keep.all():
        return
    writable(data, mod)._inplace_subset_var(keep)
    if not isinstance(data, AnnData):
        with mudata_defaults():
            data.update()


def without_cells(data: Data, mod: str | None, dropped: np.ndarray) -> Data:
    """Return a copy in which every modality lacks the cells that `dropped` flags in this one. Lazy layers stay so."""
    if not isinstance(data, AnnData):
        dropped = data.obs_names.isin(writable(data, mod).obs_names[dropped])
    for part in modalities(data).values():
        for name, layer in list(part.layers.items()):
            # Indexing a zarr or HDF5 array would load it.
            if name is not None and hasattr(layer, "chunks") and not hasattr(layer, "compute"):
                part.layers[name] = require("dask.array", extra="dask").from_array(layer, layer.chunks or "auto")
    with defaults_for(data):
        return data[~dropped].copy()


def become(data: Data, other: Data) -> None:
    """Give `data` the contents of `other`, in place."""
    with defaults_for(data):
        data._init_as_actual(other)


def assemble(parts: Mapping[str, AnnData], slots: Mapping[str, Any], axis: Any = 0) -> Data:
    """Build the object that has these `modalities` and, if it is a MuData, these slots of its own."""
    if "" in parts:
        return parts[""]
    from mudata import MuData

    # The constructor would reindex the matrices, and a graph of cells through a dense index.
    later = slots.keys() & {"obsm", "varm", "obsp", "varp"}
    with mudata_defaults():
        mdata = MuData(dict(parts), **{name: slots[name] for name in slots.keys() - later}, axis=axis)
    for name in later:
        getattr(mdata, name).update(slots[name])
    return mdata


def read_h5mu(path: Path) -> Data:
    """Read a MuData."""
    import mudata

    with mudata_defaults():
        return mudata.read_h5mu(path)


def defaults_for(data: Data) -> Any:
    """Return `mudata_defaults`, or for an AnnData a context that does nothing."""
    return nullcontext() if isinstance(data, AnnData) else mudata_defaults()


@contextmanager
def mudata_defaults() -> Iterator[None]:
    """Make mudata 0.3 behave as later versions do: it copies no columns up from the modalities, and does not warn."""
    import mudata

    options = mudata.set_options(pull_on_update=False) if hasattr(mudata, "set_options") else nullcontext()
    with options, warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # from mudata's own calls
        yield
