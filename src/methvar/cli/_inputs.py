"""What the inputs of ``methvar run`` are, found and checked without reading their calls or counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from methvar import io
from methvar._checks import listing
from methvar.genome.contexts import context_name
from methvar.io.annotation.gtf import is_annotation, read_genes
from methvar.io.calls.cells import lists_files, resolve_cells
from methvar.io.calls.reader import Reader, make_reader
from methvar.io.calls.resume import fingerprint
from methvar.io.counting.plan import plan_features
from methvar.io.counting.sources import store_source
from methvar.io.store.methscan import PrepareFolder, is_prepare_folder
from methvar.io.store.sites import is_site_store
from methvar.io.tables.sheet import read_annotations

from ._options import Reading

Kind = Literal["files", "store", "prepared", "amethyst", "object", "mcds", "matrix", "table"]

_FOR_CALLS = ("regions", "window", "step", "unit", "blacklist", "exclude_chroms")
_FOR_FILES = ("format", "columns", "zero_based", "spike_in", "pool_strands")
# What each kind of input is, and the options that it takes beyond those that all do.
_KINDS: dict[Kind, tuple[str, tuple[str, ...]]] = {
    "files": ("holds calls", (*_FOR_CALLS, *_FOR_FILES)),
    "store": ("is a site store, whose calls are already parsed", (*_FOR_CALLS, "pool_strands")),
    "prepared": ("is a MethSCAn folder, whose calls are already parsed", _FOR_CALLS),
    "amethyst": ("is a file of Amethyst's, which has one format and no strands", _FOR_CALLS),
    "object": ("already holds counts", ("mod",)),
    "mcds": ("already holds counts", ("mod",)),
    "matrix": ("already holds counts", ()),
    "table": ("already holds counts", ("columns",)),
}


@dataclass
class Inputs:
    """Get one from `find_inputs`."""

    kind: Kind
    source: Any
    """The one path, or the list of them."""
    paths: list[Path]
    """Every file or folder that is read, including those that a sheet or an option names."""
    annotations: pd.DataFrame | None
    """The table of ``--cells``."""
    reader: Reader | None = None
    """None if the input holds counts."""
    regions: Any = None
    region_columns: list[str] = field(default_factory=list)
    sheet_columns: list[str] = field(default_factory=list)
    obs: pd.DataFrame | None = None
    """The cells and their annotations, where they are known before reading."""
    fingerprints: list[str] = field(default_factory=list)


def find_inputs(paths: Sequence[Path], options: Reading) -> Inputs:
    """Refuse every reading option that is wrong, or that would have no effect on this input."""
    kind = _kind(paths, options)
    what, takes = _KINDS[kind]
    optional = (*_FOR_CALLS, *_FOR_FILES, "mod")
    given = [name for name in optional if getattr(options, name) != getattr(Reading, name)]
    if unused := [f"`--{name.replace('_', '-')}`" for name in given if name not in takes]:
        raise ValueError(f"{paths[0]} {what}. Leave out {' and '.join(unused)}.")
    if kind == "table" and len(options.columns) not in (0, 4):
        raise ValueError(
            "For a long table, `--columns` takes four names: features, cells, methylated counts and total counts. "
            "For a file of calls, add `--regions` or `--window`."
        )
    if options.regions is not None and options.window is not None:
        raise ValueError("Give `--regions` or `--window`, not both: a run analyses one set of features.")
    if options.step is not None and options.window is None:
        raise ValueError("`--step` applies to windows. Add `--window`, or leave it out.")
    named = [options.regions, options.blacklist, options.fasta, options.gtf, options.cells]
    files = [path for path in named if path is not None]
    missing = [path for path in paths if kind != "files" and not path.exists()]  # files may be given by a pattern
    if missing := missing + [path for path in files if not path.is_file()]:
        raise FileNotFoundError(f"There is no file {missing[0]}. Check the path.")
    if options.gtf is not None and not is_annotation(options.gtf):
        read_genes(options.gtf)  # which says what is wrong with it, if anything
    if options.context not in (None, "m6A") and kind != "mcds":
        context_name(options.context)

    annotations = None if options.cells is None else read_annotations(options.cells)
    inputs = Inputs(kind, paths[0] if len(paths) == 1 else list(paths), [*paths, *files], annotations)
    if "regions" in takes:
        _find_cells(inputs, options)
        _find_features(inputs, options)
    if inputs.obs is not None:
        inputs.sheet_columns = list(inputs.obs)
        inputs.obs = annotated(inputs.obs, inputs, options)
    return inputs


def annotated(obs: pd.DataFrame, inputs: Inputs, options: Reading) -> pd.DataFrame:
    """Add the columns of ``--cells``."""
    if inputs.annotations is None:
        return obs
    if len(missing := obs.index.difference(inputs.annotations.index)):
        name = inputs.annotations.index.name
        raise ValueError(
            f"The column {name!r} of {options.cells} lacks the cells {listing(missing)}. Add a row for each cell."
        )
    return obs.assign(**inputs.annotations.loc[obs.index])


def _kind(paths: Sequence[Path], options: Reading) -> Kind:
    kinds = [_kind_by_name(path) for path in paths]
    if len(paths) > 1 and set(kinds) not in ({"files"}, {"amethyst"}):
        odd = next(path for path, kind in zip(paths, kinds, strict=True) if kind != "files")
        raise ValueError(f"{odd} cannot be read together with the other inputs. Give it alone.")
    is_lone_file = kinds == ["files"] and paths[0].is_file()
    return "table" if is_lone_file and options.discovers and not lists_files(paths[0]) else kinds[0]


def _kind_by_name(path: Path) -> Kind:
    if is_site_store(path):
        return "store"
    if any((path / name).exists() for name in ("total_sites.csv.gz", "matrix.mtx.gz")):
        return "matrix"
    by_suffix: dict[str, Kind] = {".h5ad": "object", ".h5mu": "object", ".zarr": "object"}
    by_suffix |= {".mcds": "mcds", ".h5": "amethyst"}
    return by_suffix.get(path.suffix.lower(), "prepared" if is_prepare_folder(path) else "files")


def _find_cells(inputs: Inputs, options: Reading) -> None:
    inputs.reader = reader = make_reader(
        context=options.context or "CG",
        unit=options.unit or "sites",
        format=options.format,
        columns=options.columns or None,
        zero_based=options.zero_based,
        spike_in=options.spike_in or None,
        pool_strands=options.pool_strands,
        fasta=options.fasta if inputs.kind == "files" else None,
    )
    if inputs.kind == "files":
        cells, inputs.obs = resolve_cells(inputs.source, layout=reader.stated)
        reader.check(cells)
        inputs.paths += [file.path for cell in cells for file in cell.files]
        inputs.fingerprints = [fingerprint(cell, "") for cell in cells]
    elif inputs.kind == "store":
        source = store_source(inputs.source, reader, None)
        inputs.obs, inputs.fingerprints = source.obs, [fingerprint(source.cells[0], "")]
    elif inputs.kind == "prepared":
        folder = PrepareFolder(inputs.source, reader)
        inputs.obs, inputs.fingerprints = folder.obs, folder.fingerprints
    elif options.discovers:
        raise ValueError("Regions cannot be discovered in Amethyst's files. Give `--regions` or `--window`.")


def _find_features(inputs: Inputs, options: Reading) -> None:
    inputs.regions = options.regions
    if options.regions is not None and is_annotation(options.regions):
        inputs.regions = io.read_regions(options.regions, kind="promoters")
    window = 1 if options.discovers else options.window  # any will do to check the exclusions
    exclusions: dict[str, Any] = {"blacklist": options.blacklist, "exclude_chroms": options.exclude_chroms}
    features = plan_features(inputs.regions, window, options.step, chrom_sizes=None, **exclusions)
    inputs.region_columns = [name for table in features.tables.values() for name in table]
