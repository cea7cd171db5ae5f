"""From the inputs of ``methvar run`` to counts, keeping what was read for a later run."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import anndata
import pandas as pd
from anndata import AnnData

from methvar import io, pp, tl
from methvar._data import modality
from methvar._data.modalities import read_h5mu
from methvar._logging import logger
from methvar._version import __version__
from methvar.genome.contexts import context_name
from methvar.io.calls.resume import PARTS, file_state, keeping_rows
from methvar.io.commit import replacing
from methvar.io.store.sites import MANIFEST, is_site_store, open_store

from ._inputs import Inputs, annotated
from ._options import Reading
from ._output import Staged

STORE, REGIONS = "sites", "regions.bed"
KEPT = (
    rf"(cells|{STORE}\.importing)/{PARTS}|{STORE}\.importing/(methvar\.lock|staging/.+)"
    rf"|{STORE}/({MANIFEST}|\w+/sites-.+\.parquet)|{STORE}\.key|regions-[0-9a-f]+\.h5ad|\.methvar-.+"
)
"""The files in the work folder that a later run resumes from."""


def by_products(inputs: Inputs, options: Reading) -> list[str]:
    """Name what loading will write: a site store, and regions that it discovers."""
    discovers = options.discovers and inputs.reader is not None
    imports = inputs.kind == "prepared" or (inputs.kind == "files" and discovers)
    return [STORE] * imports + [REGIONS] * discovers


def load(inputs: Inputs, options: Reading, results: Staged) -> AnnData:
    """Read counts or calls, and annotate them. A site store and regions that are found on the way join `results`."""
    adata = _read_counts(inputs, options) if inputs.reader is None else _read_calls(inputs, options, results)
    adata.obs = annotated(adata.obs, inputs, options)
    if options.fasta is not None:
        pp.cpg_density(adata, options.fasta)
    if options.gtf is not None:
        _name_genes(adata, options.gtf)
    return adata


def _name_genes(adata: AnnData, gtf: Path) -> None:
    """Add each feature's nearest gene. The input's own genes, such as those of promoters, keep their columns."""
    has_own = "gene" in adata.var and "nearest_gene" not in adata.uns
    pp.nearest_gene(adata, gtf, key_added="nearest" if has_own else "nearest_gene")


def _read_counts(inputs: Inputs, options: Reading) -> AnnData:
    path = inputs.source
    if inputs.kind == "object":
        adata = modality(_read_stored(path), options.mod)
        if options.context is not None:
            adata.var["context"] = options.context if options.context == "m6A" else context_name(options.context)
        return adata
    if inputs.kind == "mcds":
        return io.read_mcds(path, regions=options.mod, context=options.context or "CG")
    if inputs.kind == "matrix":
        return io.read_methscan(path, context=options.context or "CG")
    names: dict[str, Any] = dict(zip(("feature", "cell", "mc", "cov"), options.columns, strict=False))
    return io.read_table(path, **names, context=options.context)


def _read_stored(path: Path) -> Any:
    if path.suffix.lower() == ".zarr":
        return io.read_zarr(path)
    try:
        return anndata.read_h5ad(path) if path.suffix.lower() == ".h5ad" else read_h5mu(path)
    except (OSError, KeyError, TypeError) as error:
        raise ValueError(f"{path} cannot be read ({error}). Check that it was written in full.") from error


def _read_calls(inputs: Inputs, options: Reading, results: Staged) -> Any:
    files, regions, work, reader = inputs.source, inputs.regions, results.work.folder, inputs.reader
    counting: dict[str, Any] = {"context": options.context or "CG", "unit": options.unit or "sites"}
    parsing = {name: getattr(reader, name) for name in ("format", "zero_based", "spike_in", "pool_strands", "fasta")}
    parsing["columns"] = options.columns or None
    placing = {name: getattr(options, name) for name in ("window", "step", "blacklist", "exclude_chroms")}
    key = _key(inputs.fingerprints, reader, file_state(parsing["fasta"]))
    if STORE in by_products(inputs, options):
        _drop_other_store(work / STORE, key, inputs)
        files = results.placed[STORE] = io.import_calls(files, work / STORE, **counting, **parsing)
        parsing = {}
    if options.discovers:
        kept = work / f"regions-{_key(key, options.exclude_chroms)}.h5ad"
        regions = _discover(files, counting["context"], options, kept)
        io.write_bed(regions, results.work.staging / REGIONS)
    with keeping_rows(work / "cells"):
        if inputs.kind == "amethyst":
            return io.read_amethyst(files, regions=regions, **counting, **placing)
        return io.read_calls(files, regions=regions, **counting, **placing, **parsing)


def _key(*parts: object) -> str:
    return hashlib.sha256(repr((__version__, *parts)).encode()).hexdigest()[:32]


def _drop_other_store(store: Path, key: str, inputs: Inputs) -> None:
    """Remove an earlier run's store if it has other calls, or annotations that the sheet has since lost."""
    key_file = store.with_suffix(".key")
    if is_site_store(store):
        is_same = key_file.exists() and key_file.read_text() == key
        if is_same and set(open_store(store).obs) <= set(inputs.sheet_columns):
            logger.info("Resuming: the calls were already imported.")
            return
        key_file.unlink(missing_ok=True)
        shutil.rmtree(store)
    key_file.write_text(key)


def _discover(store: Path, context: str, options: Reading, kept: Path) -> pd.DataFrame:
    if kept.exists():
        logger.info("Resuming: the regions were already discovered.")
    else:
        regions = tl.variable_regions(store, context=context, exclude_chroms=options.exclude_chroms)
        if regions.empty:
            raise ValueError("No region varies between these cells beyond chance. Give `--regions` or `--window`.")
        with replacing(kept) as scratch:
            AnnData(var=regions.set_axis(regions.index.astype(object))).write_h5ad(scratch)
    return anndata.read_h5ad(kept).var
