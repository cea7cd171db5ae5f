"""``methvar run`` and ``methvar demo``. Libraries load inside them, so that help is instant."""

import tempfile
from pathlib import Path

from .. import datasets
from ._options import Analysis, Reading
from ._output import results_folder


def run(
    *inputs: Path,
    out: Path = Path("methvar_results"),
    overwrite: bool = False,
    reading: Reading = Reading(),  # noqa: B008 (frozen)
    analysis: Analysis = Analysis(),  # noqa: B008
) -> None:
    """Go from calls or counts to highly variable features, clusters, markers and a figure.

    Calls are counted in --regions or in windows of --window bases. With neither, variable regions are discovered.

    Parameters
    ----------
    inputs
        Per-cell files of calls, their folder or sample sheet, or a site store; or counts as a long table, h5ad, h5mu,
        zarr, MCDS or MethSCAn matrix.
    out
        The folder for methvar.h5ad, features.tsv, cells.tsv and summary.png.
    overwrite
        Replace earlier results in that folder.
    """
    from . import _analysis as steps
    from ._load import by_products, load

    if not inputs:
        raise ValueError("Name the input: files of calls, a folder, a sample sheet, a long table or an h5ad.")
    steps.check(analysis)
    names = [steps.H5AD, steps.FEATURES, steps.CELLS, steps.DIFFERENTIAL, steps.FIGURE]
    with results_folder(out, names + by_products(inputs, reading), overwrite=overwrite) as scratch:
        adata = load(inputs, reading, scratch)
        steps.analyse(adata, analysis)
        steps.write(adata, analysis, scratch)


def demo(*, out: Path = Path("methvar_demo"), overwrite: bool = False) -> None:
    """Simulate per-cell Bismark files of three cell types, and analyse them as `methvar run` does. Works offline.

    Parameters
    ----------
    out
        The folder for the results.
    overwrite
        Replace earlier results in a folder other than the default.
    """
    with tempfile.TemporaryDirectory() as folder:
        files = datasets.simulate_calls(folder)
        options = {"reading": Reading(regions=files.regions), "analysis": Analysis(groupby="cell_type")}
        run(files.sheet, out=out, overwrite=overwrite or out == Path("methvar_demo"), **options)  # type: ignore[arg-type]
