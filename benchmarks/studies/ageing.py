"""The power of an ageing study, by the number of mice and of cells from each."""

from itertools import product

import pandas as pd

import methvar as mv

MICE, CELLS = (8, 12, 24), (10, 40, 160)


def rows(seeds):
    for mice, cells, seed in product(MICE, CELLS, seeds):
        adata = mv.datasets.simulate_study("age", n_donors=mice, n_cells=cells, n_features=3000, rng=[2027, seed])
        mv.tl.diff(adata, design="~ sex + age", replicate_key="donor")
        for index, test in enumerate(("mu", "epsilon")):
            calls, changed = adata.varm["diff_significant"][:, 0, index], adata.var[f"true_{test}_effect"] != 0
            counts = {"changed": changed.sum(), "calls": calls.sum(), "found": (calls & changed).sum()}
            yield {"test": test, "mice": mice, "cells": cells} | counts


def main(out, quick=False):
    table = pd.DataFrame(rows(range(1 if quick else 3))).groupby(["test", "mice", "cells"]).sum()
    table = table.assign(power=table["found"] / table["changed"], false_share=1 - table["found"] / table["calls"])
    table.to_csv(out / "ageing.tsv", sep="\t", float_format="%.3g")
