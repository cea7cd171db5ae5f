"""The scan with a covariate and with donors: recall and false calls, in simulations and on real cells."""

import os
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import methvar as mv
from tests.planted import import_table, plant_study, recovery

CELLS, LENGTH = np.arange(240), 3_000_000
# The option that is tested, each cell's value for it, and each cell's donor.
DESIGNS = {
    "pseudotime, no donors": ("covariate", CELLS / 240, None),
    "pseudotime within 6 donors": ("covariate", CELLS % 40 / 40, CELLS // 40),
    "4 ages, 12 donors": ("covariate", CELLS // 60, CELLS // 20),
    "6 ages, 6 donors": ("covariate", CELLS // 40, CELLS // 40),
    "6 v 6 donors": ("groupby", CELLS // 120, CELLS // 20),
    "3 v 3 donors": ("groupby", CELLS // 120, CELLS // 40),
    "paired, 6 donors": ("groupby", CELLS % 2, CELLS // 40),
    "paired, 3 donors": ("groupby", CELLS % 2, CELLS // 80),
}


def simulated(design, n_true, seed, folder):
    option, values, donors = DESIGNS[design]
    nuisance = {"n_private": 0, "donor_sd": 0} if donors is None else {}
    planted = plant_study(
        values, CELLS if donors is None else donors, n_true=n_true, length=LENGTH, rng=seed, **nuisance
    )
    store = mv.io.import_calls(planted.write(folder), folder / "sites")
    methods = {"methvar": {option: values, "replicate_key": donors}}
    if donors is not None:
        methods["cells as the unit"] = {option: values}
    if option == "covariate":
        methods["cut in two"] = {"groupby": values > np.median(values), "replicate_key": donors}
    for method, options in methods.items():
        yield {"method": method} | recovery(mv.tl.variable_regions(store, rng=seed, **options), planted.truth)


def real(data, folder):
    """Scan with covariates that are drawn at random, and with every split of the six plates in two."""
    store, cells = import_table(data, folder)
    plate, rng = cells["plate"].dropna(), np.random.default_rng(0)
    codes = pd.Series(pd.factorize(plate, sort=True)[0], plate.index)
    of_cells = [pd.Series(rng.normal(size=len(plate)), plate.index) for _ in range(100)]
    of_plates = [codes.map(pd.Series(rng.normal(size=6))) for _ in range(300)]
    halves = [codes.isin([0, *others]) for others in combinations(range(1, 6), 2)]
    draws = {"cells": ("covariate", of_cells), "plates": ("covariate", of_plates), "3 v 3 plates": ("groupby", halves)}
    for design, (option, runs) in draws.items():
        for method, key in {"methvar": plate, "cells as the unit": None}.items():
            for seed, values in enumerate(runs):
                found = mv.tl.variable_regions(store, replicate_key=key, rng=seed, **{option: values})
                yield {"design": f"real: {design}", "planted": 0, "seed": seed, "method": method, "calls": len(found)}


def main(out: Path, quick: bool = False):
    rows = []
    for number, design in enumerate(list(DESIGNS)[: 2 if quick else None]):
        for n_true in (40, 0):
            for seed in 1000 * number + n_true + np.arange(1 if quick else 10):
                with tempfile.TemporaryDirectory() as folder:
                    results = simulated(design, n_true, seed, Path(folder))
                    rows += [{"design": design, "planted": n_true, "seed": seed} | row for row in results]
    if not quick and (data := os.environ.get("METHVAR_TEST_DATA")):
        with tempfile.TemporaryDirectory() as folder:
            rows += real(Path(data) / "snmcat_cortex_luo2022", Path(folder))
    pd.DataFrame(rows).to_csv(out / "region_designs.tsv", sep="\t", index=False, float_format="%.4g")
