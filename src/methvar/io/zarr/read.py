"""Open an AnnData or MuData in zarr, with lazy layers."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anndata as ad
import zarr

from methvar._data import Data
from methvar._data.modalities import assemble
from methvar._optional import require
from methvar._paths import StrPath, as_path
from methvar.io.commit import finish_commit
from methvar.io.tables.matrix import widened

from .snapshot import Snapshot, file_times, is_whole, rescued, stamp, sweep

FORMAT_VERSION = 1
COUNTS = ("mc", "cov")
SLOTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")
"""What is held in memory."""
MUDATA_SLOTS = (*SLOTS, "obsmap", "varmap")
SEEN = "zarr_states"
"""The entry of ``uns`` that lists each `state` of a store that the object was read from or saved as."""
ORIGINS: dict[str, tuple[Path, int]] = {}
"""The path and `stamp` of each stored array, by the name of its dask array, which subsetting or arithmetic changes."""

_ELEMENTS = "|".join([*MUDATA_SLOTS, "X", "layers", "raw", "mod"])
_METADATA = r"zarr\.json|\.z(array|attrs|group|metadata)"
ZARR_FILE = re.compile(rf"{_METADATA}|({_ELEMENTS})/(.+/)?({_METADATA}|c|(c\.)?\d+(\.\d+)*)")
"""The files of a store that are the object's, unlike any that a user put there."""


def read_zarr(path: StrPath) -> Data:
    """Open counts in a zarr store without loading them.

    The layers keep their values whatever is later written to the store, so the object can be saved back to it:
    best with :func:`write_zarr`, which leaves the counts in place.

    Parameters
    ----------
    path
        A store that :func:`methvar.io.read_calls` wrote with ``out=``, or any AnnData or MuData in zarr.

    Returns
    -------
    An AnnData or MuData whose ``layers`` and ``X`` are dask arrays, with everything else in memory. Whole numbers in
    ``layers["mc"]`` and ``layers["cov"]`` are int32 or wider, however they are stored. ``uns["zarr_states"]`` lets
    :func:`write_zarr` see whether another job has saved to the store since.

    Examples
    --------
    >>> import methvar as mv
    >>> files = mv.datasets.simulate_calls("calls", n_cells=4, n_regions=50)
    >>> _ = mv.io.read_calls(files.sheet, regions=files.regions, out="counts.zarr")
    >>> mv.io.read_zarr("counts.zarr").layers["cov"].chunks
    ((4,), (50,))
    """
    require("dask.array", extra="dask")
    path = as_path(path).resolve()
    if not path.exists():
        finish_commit(work_folder(path), path)
    if path.name.endswith(".partial") or (not path.exists() and work_folder(path).exists()):
        raise ValueError(f"{path} is incomplete. Call `methvar.io.read_calls` again as before, and it will resume.")
    if not path.exists():
        raise FileNotFoundError(f"There is no store {path}. Check the path.")
    sweep(path)
    opened_state, snapshot = state(path), Snapshot(path)
    root = zarr.open_group(snapshot, mode="r")
    if state(path) != opened_state:
        raise ValueError(f"Another job saved to {path} while it was being opened. Open it again.")

    def lazy(element: Any) -> Any:
        array = ad.experimental.read_elem_lazy(element)
        array = widened(array) if element.basename in COUNTS else array
        ORIGINS[array.name] = (path / element.path, stamp(snapshot.root / element.path))
        return array

    def modality(group: Any) -> ad.AnnData:
        arrays = {key.removeprefix(group.path).lstrip("/"): lazy(root[key]) for key in array_keys(group)}
        layers = {key.removeprefix("layers/"): array for key, array in arrays.items() if key.startswith("layers/")}
        raw = {"X": arrays["raw/X"], **_in_memory(group["raw"])} if "raw/X" in arrays else None
        return ad.AnnData(arrays.get("X"), layers=layers, raw=raw, **_in_memory(group))

    opened = {name: modality(group) for name, group in modality_groups(root).items()}
    data = assemble(opened, {} if "" in opened else _in_memory(root, MUDATA_SLOTS), root.attrs.get("axis", 0))
    data.uns[SEEN] = [opened_state]
    return data


def work_folder(store: Path) -> Path:
    """Return the folder in which any job that writes `store` works."""
    return store.with_name(f"{store.name}.partial")


def open_root(store: Path) -> zarr.Group:
    """Open a store, refusing one that was not written to its end."""
    if is_whole(store):
        return zarr.open_group(store, mode="r")
    if copies := rescued(store):
        raise ValueError(f"A write to {store} broke off. What it held before is in {copies[-1]}: use that instead.")
    raise ValueError(f"{store} exists, but is not a zarr store of a whole AnnData or MuData. Check the path.")


def mark(store: Path) -> dict[str, Any]:
    """Return what methvar noted on a store. It is empty if another program wrote the store last."""
    found: Any = open_root(store).attrs.get("methvar", {})
    if (version := found.get("format_version", 0)) > FORMAT_VERSION:
        raise ValueError(f"{store} has format version {version}, and this methvar reads {FORMAT_VERSION}. Upgrade it.")
    return found


def state(store: Path) -> str:
    """Return a name that changes whenever any program writes to the store."""
    revision = mark(store).get("revision")  # for file systems whose clock is coarse
    times = sorted(item for item in file_times(store).items() if ZARR_FILE.fullmatch(item[0]))
    return hashlib.sha256(repr((revision, times)).encode()).hexdigest()[:16]


def modality_groups(root: Any) -> dict[str, Any]:
    """Return each modality's group. An AnnData is the one modality ``""``."""
    if "mod" not in root:
        return {"": root}
    return {name: root["mod"][name] for name in root["mod"].attrs.get("mod-order") or root["mod"]}


def array_keys(group: Any) -> list[str]:
    """List the matrices of a modality, by their paths in the store."""
    keys = ["X", "raw/X", *(f"layers/{name}" for name in group.get("layers", ()))]
    return [group[key].path for key in keys if key in group and group[key].attrs.get("encoding-type") != "null"]


def _in_memory(group: Any, slots: Sequence[str] = SLOTS) -> dict[str, Any]:
    return {name: ad.io.read_elem(group[name]) for name in slots if name in group}
