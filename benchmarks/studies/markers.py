"""How specific markers are, against the rest and against each other group."""

from itertools import product

import pandas as pd

import methvar as mv
from tests.marker_plate import plate


def rows(seeds):
    for drop, seed, reference in product((3, 2), seeds, ("rest", "each")):
        adata, own = plate(n_features=3000, drop=drop, rng=[2027, seed])
        mv.tl.diff(adata, "type", reference=reference)
        calls = adata.varm["diff_significant"][..., 0]
        yield {"drop": drop, "reference": reference, "own": own.sum(), "calls": calls.sum(), "found": calls[own].sum()}


def main(out, quick=False):
    table = pd.DataFrame(rows(range(1 if quick else 3))).groupby(["drop", "reference"], sort=False).sum()
    table = table.assign(precision=table["found"] / table["calls"], recall=table["found"] / table["own"])
    table.to_csv(out / "markers.tsv", sep="\t", float_format="%.3g")
