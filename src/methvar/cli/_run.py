"""``methvar run`` and ``methvar demo``. Libraries load inside them, so that help is instant."""

import tempfile
from dataclasses import replace
from pathlib import Path

from methvar import datasets
from methvar._paths import as_path

from ._options import Analysis, Reading

_DEMO = Path("methvar_demo")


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
        Replace earlier results in that folder. Inputs, and files that methvar did not write, are never replaced.
    """
    from . import _analysis as steps
    from . import _preflight as preflight
    from ._inputs import find_inputs
    from ._load import KEPT, REGIONS, STORE, by_products, load
    from ._output import results_folder

    if not inputs and len(reading.columns) == 5:  # a long table's four names, and then the table
        inputs, reading = (Path(reading.columns[-1]),), replace(reading, columns=reading.columns[:-1])
    if not inputs:
        raise ValueError("Name the input: files of calls, a folder, a sample sheet, a long table or an h5ad.")
    steps.check(analysis)
    preflight.check_numbers(analysis)
    reading = reading.expanded()
    found = find_inputs([as_path(path) for path in inputs], reading)
    preflight.check_against_inputs(found, reading, analysis)

    writes = [steps.H5AD, steps.FEATURES, steps.CELLS, steps.FIGURE, *by_products(found, reading)]
    writes += [steps.DIFFERENTIAL] * (analysis.groupby is not None)
    others = [name for name in (steps.DIFFERENTIAL, STORE, REGIONS) if name not in writes]
    with results_folder(
        as_path(out), "run", writes=writes, others=others, inputs=found.paths, overwrite=overwrite, keeps=KEPT
    ) as results:
        adata = load(found, reading, results)
        if found.obs is None:
            preflight.check_against_cells(adata.obs, analysis)
        steps.analyse(adata, analysis)
        steps.write(adata, analysis, results.work.staging)


def demo(*, out: Path = _DEMO, overwrite: bool = False) -> None:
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
        run(files.sheet, out=out, overwrite=overwrite or out == _DEMO, **options)  # type: ignore[arg-type]
