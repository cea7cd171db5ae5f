"""Amethyst's HDF5 files of per-site calls."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from methvar._checks import listing
from methvar._data import Data
from methvar._parallel import takes_n_jobs
from methvar._paths import StrPath, as_path
from methvar.genome.chromosomes import chrom_name
from methvar.genome.sites import POSITION_BITS, Sites, Unit, run_starts
from methvar.io.calls.cells import CallFile, Cell, natural_key
from methvar.io.calls.names import bare_name, cell_names
from methvar.io.calls.reader import CellSites, CutNames, Reader, make_reader, site_totals
from methvar.io.counting.plan import RegionSet, RegionSets, plan_features
from methvar.io.counting.sources import CellSource
from methvar.io.counting.to_memory import count_in_memory
from methvar.io.counting.to_zarr import count_to_zarr
from methvar.io.tables.sheet import check_files

_FRACTION_ROUNDING = 0.006  # of two decimals


@takes_n_jobs
def read_amethyst(
    files: StrPath | Sequence[StrPath],
    *,
    regions: RegionSets | None = None,
    window: int | Sequence[int] | None = None,
    step: int | None = None,
    context: str | Sequence[str] = "CG",
    unit: Unit = "sites",
    blacklist: RegionSet | None = None,
    exclude_chroms: str | Sequence[str] = (),
    chrom_sizes: StrPath | Mapping[str, int] | None = None,
    out: StrPath | None = None,
    n_jobs: int | None = None,
) -> Data:
    """Count the calls in Amethyst's HDF5 files in regions or windows.

    Counts come from the per-site records, in the current layout or the older one. Their positions are 1-based, or
    0-based if ScaleMethyl wrote them. Windows stored beside them are not used. A chromosome's name that the format has
    cut short matches the one name that begins with it, and is refused if it stands for several.

    Parameters
    ----------
    files
        One HDF5 file or several. A barcode that occurs in several files gets each file's name as a prefix.
    context
        A group at the top of the files, such as ``"CG"`` or ``"CH"``, or a list of them.
    regions, window, step, unit, blacklist, exclude_chroms, chrom_sizes, out, n_jobs
        As in :func:`methvar.io.read_calls`.

    Returns
    -------
    What :func:`methvar.io.read_calls` returns, with ``obs["barcode"]`` and ``obs["file"]``.

    Examples
    --------
    >>> import h5py
    >>> import methvar as mv
    >>> import numpy as np
    >>> fields = [("chr", "S10"), ("pos", int), ("t", int), ("c", int)]
    >>> with h5py.File("cells.h5", "w") as file:
    ...     file["CG/ACGT/1"] = np.array([("chr1", 10, 0, 2), ("chr1", 700, 1, 0)], fields)
    >>> mv.io.read_amethyst("cells.h5", window=500).layers["mc"].tolist()
    [[1, 0]]
    """
    source = open_amethyst(files, make_reader(context=context, unit=unit))
    features = plan_features(
        regions, window, step, chrom_sizes=chrom_sizes, blacklist=blacklist, exclude_chroms=exclude_chroms
    )
    return count_in_memory(source, features) if out is None else count_to_zarr(source, features, out)


def open_amethyst(files: StrPath | Sequence[StrPath], reader: Reader) -> CellSource:
    """Find the cells of the files, without reading their calls."""
    contexts, unit = reader.contexts, reader.unit
    paths = [as_path(path).absolute() for path in ([files] if isinstance(files, str | os.PathLike) else files)]
    check_files(paths, source="`files`")
    stems = cell_names([bare_name(path.with_suffix("")) for path in paths]) if paths else []
    found = [
        (path, stem, barcode) for path, stem in zip(paths, stems, strict=True) for barcode in _barcodes(path, contexts)
    ]
    if not found:
        raise ValueError(f"There are no cells in {listing(paths)}. Give HDF5 files made for Amethyst.")
    uses = Counter(barcode for *_, barcode in found)
    names = [barcode if uses[barcode] == 1 else f"{stem}_{barcode}" for _, stem, barcode in found]
    cells = [Cell(barcode, (CallFile(path, None),)) for path, _, barcode in found]
    obs = pd.DataFrame(
        {"barcode": [cell.name for cell in cells], "file": pd.Categorical([str(f[0]) for f in found])}, names
    )
    read = partial(_read, contexts, unit)
    return CellSource(cells, obs, contexts, unit, read, "amethyst", {"unit": unit}, "read_amethyst")


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except OSError as error:
        raise ValueError(f"{path} is not HDF5, or is truncated or corrupt ({error}). Copy it again.") from error


def _groups(file: h5py.File, context: str) -> list[h5py.Group]:
    """Return the group of a context, or the two that make up CH."""
    names = ["CHG", "CHH"] if context == "CH" and "CH" not in file else [context]
    if not all(isinstance(file.get(name), h5py.Group) for name in names):
        present = [name for name in file if name != "metadata"]
        raise ValueError(f"{file.filename} has no calls in the context {context}. Set `context` to {listing(present)}.")
    return [file[name] for name in names]


def _barcodes(path: Path, contexts: Sequence[str]) -> list[str]:
    with _opened(path) as file:
        groups = [group for context in contexts for group in _groups(file, context)]
        return sorted({barcode for group in groups for barcode in group}, key=lambda name: (natural_key(name), name))


def _read(contexts: Sequence[str], unit: Unit, cell: Cell) -> CellSites:
    sites, totals, n_chroms = {}, dict[str, int](), Counter[str]()
    with _opened(path := cell.files[0].path) as file:
        for context in contexts:
            parts = [_sites(group[cell.name]) for group in _groups(file, context) if cell.name in group]
            sites[context] = Sites.join([part for part, _ in parts])
            totals |= site_totals(context, sites[context], unit)
            for _, under_cut_names in parts:
                n_chroms |= under_cut_names
    return CellSites(sites, totals, cut=CutNames(f"{path}, {cell.name}", n_chroms))


def _sites(node: h5py.Group | h5py.Dataset) -> tuple[Sites, Counter[str]]:
    """Return the sites, and the least number of chromosomes under each name that fills its field."""
    where = f"{node.file.filename}, {node.name}"
    table = node.get("1") if isinstance(node, h5py.Group) else node
    if not isinstance(table, h5py.Dataset) or not {"chr", "pos", "c", "t"} <= set(table.dtype.names or ()):
        raise ValueError(f"{where} has no per-site records with 'chr', 'pos', 'c' and 't'. Give the file of calls.")
    records = table[()]
    pos, mc, unmethylated = (records[name].astype(np.int64) for name in ("pos", "c", "t"))
    cov = mc + unmethylated
    pos += _is_scalemethyl(records, str(node.name))
    if (bad := (pos < 1) | (pos > 2**POSITION_BITS) | ((mc | unmethylated) < 0) | (cov >= 2**31)).any():
        raise ValueError(f"{where}: the record {records[bad.argmax()]} needs a position from 1 and counts from 0.")
    if not (covered := cov > 0).any():
        return Sites.join([]), Counter()
    firsts = run_starts(records["chr"])
    stored, codes = np.unique(records["chr"][firsts], return_inverse=True)
    codes = np.repeat(codes, np.diff(firsts, append=len(records)))
    names = [name.decode() if isinstance(name, bytes) else chrom_name(name) for name in stored]
    sites = Sites.from_rows(names, *(values[covered] for values in (codes, pos - 1, mc, cov)))
    is_cut = np.array([stored.dtype.kind == "S" and len(name) == stored.dtype.itemsize for name in stored])
    if not is_cut.any():
        return sites, Counter()
    restarts = _restarts(codes, pos, is_cut)
    return sites, Counter({names[at]: 1 + int(restarts[at]) for at in np.flatnonzero(is_cut)})


def _restarts(codes: np.ndarray, pos: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """Count under each name the signs of a further chromosome: the name returns, or positions fall or repeat."""
    goes_on, steps = codes[1:] == codes[:-1], np.diff(pos)
    n_runs = np.bincount(codes[run_starts(codes)])
    falls, repeats = (np.bincount(codes[1:][goes_on & at], minlength=len(is_cut)) for at in (steps < 0, steps == 0))
    # What also happens under whole names is no sign.
    if falls[~is_cut].any():
        return np.zeros_like(falls)
    return falls + sum(signs for signs in (n_runs - 1, repeats) if not signs[~is_cut].any())


def _is_scalemethyl(records: np.ndarray, cell: str) -> bool:
    """Tell ScaleMethyl's records, whose positions are 0-based: their ``pct`` is a fraction, not a percentage."""
    if "pct" not in (records.dtype.names or ()):
        return False
    telling = records[np.flatnonzero(records["c"] > 0)[:1000]]
    if not len(telling):
        return "+" in cell  # which joins the parts of its barcodes
    return np.allclose(telling["pct"], telling["c"] / (telling["c"] + telling["t"]).clip(1), atol=_FRACTION_ROUNDING)
