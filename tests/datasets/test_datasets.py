import numpy as np
import pandas as pd
import pytest

import methvar as mv


def test_the_simulator_has_the_papers_moments():
    adata = mv.datasets.simulate(4000, 60, n_cpgs=50)
    mc, cov = adata.layers["mc"], adata.layers["cov"]
    mu, gamma = adata.var["true_mu"].to_numpy(), adata.var["true_gamma"].to_numpy()
    assert 0.37 < (cov > 0).mean(axis=0).min() < (cov > 0).mean(axis=0).max() < 0.83
    np.testing.assert_allclose(mc.sum(axis=0) / cov.sum(axis=0), mu, atol=0.025)
    assert ((mc - cov * mu) ** 2).sum() == pytest.approx(
        (cov * mu * (1 - mu) * (1 + (cov - 1) * gamma)).sum(), rel=0.02
    )


def test_the_simulator_follows_its_seed():
    first, same, other = (mv.datasets.simulate(rng=seed).layers["mc"] for seed in (1, 1, 2))
    assert (first == same).all()
    assert (first != other).any()


def assert_has_counts(adata, table, feature):
    entries = adata.obs_names.get_indexer(table["cell"]), feature
    assert (adata.layers["mc"][entries] == table["met"]).all()
    assert (adata.layers["cov"][entries] == table["total"]).all()
    assert adata.layers["cov"].sum() == table["total"].sum()


def test_embryo(data_dir):
    table = pd.read_table(data_dir / "scbs_embryo_clark2017/region_counts.tsv.gz").query("anno == 'promoters'")
    adata = mv.datasets.embryo("promoters")
    assert_has_counts(adata, table, adata.var_names.get_indexer(table["id"]))
    assert adata.obs["stage"].value_counts().to_dict() == {"E4.5": 8, "E6.5": 7}
    assert mv.datasets.embryo().shape == (15, 73_894)


def test_smallwood(data_dir):
    table = pd.read_table(data_dir / "scbs_smallwood2014/region_counts.tsv.gz")
    adata = mv.datasets.smallwood()
    names = pd.Index([f"{row.chrom}:{row.start + 1}-{row.end}" for row in adata.var.itertuples()])
    assert_has_counts(adata, table, names.get_indexer(table["region"]))
    assert adata.obs["culture"].value_counts().to_dict() == {"serum": 20, "2i": 12}


def test_cortex(data_dir):
    folder = data_dir / "snmc_cortex_luo2017"
    table, adata = pd.read_table(folder / "region_counts.tsv.gz"), mv.datasets.cortex()
    assert_has_counts(adata, table, adata.var_names.get_indexer(table["region"]))
    assert adata.obs.astype(str).to_dict() == pd.read_table(folder / "cells.tsv", index_col=0).to_dict()
