"""From the inputs of ``methvar run`` to counts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anndata
import pandas as pd
from anndata import AnnData

from .. import io, pp, tl
from .._checks import listing
from .._data import modality, mudata_defaults
from ..io._cells import lists_files
from ..io._gtf import is_annotation
from ..io._methscan_prepare import is_prepare_folder
from ..io._sheet import storable
from ..io._site_store import is_site_store
from ..io._text import open_table
from ._options import Reading

STORE, REGIONS = "sites", "regions.bed"
_STORED = (".h5ad", ".h5mu", ".zarr")


def by_products(inputs: Sequence[Path], options: Reading) -> list[str]:
    """Name what loading will write: a site store, and regions that it discovers."""
    if len(inputs) == 1 and _holds_counts(inputs[0], options):
        return []
    imports = (options.discovers or is_prepare_folder(inputs[0])) and not is_site_store(inputs[0])
    return [STORE] * imports + [REGIONS] * options.discovers


def load(inputs: Sequence[Path], options: Reading, scratch: Path) -> AnnData:
    """Read counts or calls, and annotate them. A site store and regions that are found on the way go to `scratch`."""
    for path in (options.regions, options.blacklist, options.fasta, options.gtf, options.cells):
        if path is not None and not path.is_file():
            raise FileNotFoundError(f"There is no file {path}. Check the path.")
    if len(inputs) == 1 and _holds_counts(inputs[0], options):
        adata = _read_counts(inputs[0], options)
    else:
        adata = _read_calls(inputs, options, scratch)
    if options.cells is not None:
        adata.obs = _annotated(adata.obs, options.cells)
    if options.fasta is not None:
        pp.cpg_density(adata, options.fasta)
    if options.gtf is not None and "gene" not in adata.var:
        pp.nearest_gene(adata, options.gtf)
    return adata


def _holds_counts(path: Path, options: Reading) -> bool:
    """Tell a matrix or a long table from calls and lists of them."""
    if path.suffix.lower() in (*_STORED, ".mcds") or _is_methscan_matrix(path):
        return not is_site_store(path)
    return options.discovers and path.is_file() and path.suffix.lower() != ".h5" and not lists_files(path)


def _is_methscan_matrix(path: Path) -> bool:
    return any((path / name).exists() for name in ("total_sites.csv.gz", "matrix.mtx.gz"))


def _refuse(options: Reading, names: Sequence[str], reason: str, alternative: str = "") -> None:
    if given := [f"`--{name.replace('_', '-')}`" for name in names if getattr(options, name)]:
        raise ValueError(f"{reason}. Leave out {' and '.join(given)}{alternative}.")


def _read_counts(path: Path, options: Reading) -> AnnData:
    for_calls = ("regions", "window", "step", "format", "pool_strands", "blacklist", "exclude_chroms")
    _refuse(options, for_calls, f"{path} already holds counts", ", or give the calls")
    if path.suffix.lower() in _STORED:
        adata = modality(_read_stored(path), options.mod)
        if options.context is not None:
            adata.var["context"] = options.context
        return adata
    if path.suffix.lower() == ".mcds":
        return io.read_mcds(path, regions=options.mod, context=options.context or "CG")
    if _is_methscan_matrix(path):
        return io.read_methscan(path, context=options.context or "CG")
    names: dict[str, Any] = dict(zip(("feature", "cell", "mc", "cov"), options.columns or (), strict=False))
    return io.read_table(path, **names, context=options.context)


def _read_stored(path: Path) -> Any:
    if path.suffix.lower() == ".zarr":
        return io.read_zarr(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Check the path.")
    try:
        if path.suffix.lower() == ".h5ad":
            return anndata.read_h5ad(path)
        import mudata

        with mudata_defaults():
            return mudata.read_h5mu(path)
    except (OSError, KeyError, TypeError) as error:
        raise ValueError(f"{path} cannot be read ({error}). Check that it was written in full.") from error


def _read_calls(inputs: Sequence[Path], options: Reading, scratch: Path) -> Any:
    files: Any = inputs[0] if len(inputs) == 1 else list(inputs)
    regions: Any = options.regions
    if regions is not None and is_annotation(regions):
        regions = io.read_regions(regions, kind="promoters")
    counting: dict[str, Any] = {"context": options.context or "CG", "unit": options.unit}
    placing: dict[str, Any] = {"window": options.window, "step": options.step, "blacklist": options.blacklist}
    placing["exclude_chroms"] = options.exclude_chroms
    if inputs[0].suffix.lower() == ".h5":
        _refuse(options, ("format", "pool_strands"), "Amethyst's files have one format, and no strands")
        return io.read_amethyst(files, regions=regions, **counting, **placing)

    parsing: dict[str, Any] = {"format": options.format, "pool_strands": options.pool_strands, "fasta": options.fasta}
    if is_site_store(inputs[0]):
        parsing["fasta"] = None
    elif options.discovers or is_prepare_folder(files):
        files, parsing = io.import_calls(files, scratch / STORE, **counting, **parsing), {}
    if options.discovers:
        regions = tl.variable_regions(files, context=counting["context"], exclude_chroms=options.exclude_chroms)
        if regions.empty:
            raise ValueError("No region varies between these cells beyond chance. Give `--regions` or `--window`.")
        io.write_bed(regions, scratch / REGIONS)
    return io.read_calls(files, regions=regions, **counting, **placing, **parsing)


def _annotated(obs: pd.DataFrame, path: Path) -> pd.DataFrame:
    table = open_table(path, names=("cell", "cell_id", "sample", "name"))
    name, *others = table.columns
    annotations = table.read({name: "text", **dict.fromkeys(others, "guess")}).set_index(name)
    if annotations.index.has_duplicates:
        repeated = annotations.index[annotations.index.duplicated()]
        raise ValueError(f"{path} lists {listing(repeated)} more than once. Keep one row for each cell.")
    if len(missing := obs.index.difference(annotations.index)):
        raise ValueError(f"The column {name!r} of {path} lacks the cells {listing(missing)}. Add a row for each cell.")
    return obs.assign(**storable(annotations.loc[obs.index]))
