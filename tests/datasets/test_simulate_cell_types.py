import numpy as np
import pytest
from scipy.special import logit

import methvar as mv


def test_depths_differ_tenfold_and_a_seed_repeats():
    adata = mv.datasets.simulate_cell_types(300, 2000)
    sites = adata.layers["cov"].sum(axis=1)
    assert 8 < sites.max() / sites.min() < 14
    assert np.array_equal(adata.layers["mc"], mv.datasets.simulate_cell_types(300, 2000).layers["mc"])


def test_ch_has_low_means_and_cell_levels():
    adata = mv.datasets.simulate_cell_types(200, 300, context="CH")
    level = logit(adata.layers["mc"].sum(axis=1) / adata.layers["cov"].sum(axis=1))
    assert np.median(level) < logit(0.04)
    assert level.std() == pytest.approx(0.6, abs=0.1)
    assert np.corrcoef(level, adata.obs["true_level"])[0, 1] > 0.99


@pytest.mark.parametrize("options", [{"context": "GpC"}, {"depth_ratio": 0.5}, {"n_types": 0}, {"effect": -1}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mv.datasets.simulate_cell_types(**options)
