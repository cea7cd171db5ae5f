import numpy as np
import pytest

import methvar as mv


def test_files_follow_the_truth(tmp_path):
    files = mv.datasets.simulate_plate(tmp_path, 100, 600)
    adata, truth = mv.io.read_calls(files.sheet, regions=files.regions), files.truth
    obs, autosomal = adata.obs, ~truth["chrom"].isin(["chrX", "chrY"])
    good, island = obs["well"] == "good", truth["kind"] == "island"

    def rate(cells, regions):
        mc, cov = (adata.layers[name][cells][:, regions].sum() for name in ("mc", "cov"))
        return mc / cov

    assert obs["well"].value_counts().to_dict() == {"good": 86, "failed": 5, "doublet": 5, "empty": 4}
    assert 20 < obs["n_sites_CG"][good].max() / obs["n_sites_CG"][good].min() < 45
    assert rate(good, island & autosomal) < 0.04 < 0.15 < rate(obs["well"] == "failed", island & autosomal)
    inside, outside = ((truth["kind"] == "methylated") & (truth["domain"] > 0).eq(side) for side in (True, False))
    assert rate(good, inside) < 0.65 < 0.8 < rate(good, outside)
    female, on_x = obs["sex"] == "female", island & (truth["chrom"] == "chrX")
    assert rate(good & ~female, on_x) < 0.05 < 0.3 < rate(good & female, on_x)
    on_y = adata.layers["cov"][:, truth["chrom"] == "chrY"]
    assert on_y[female].sum() == 0 < on_y.sum()
    cells = good & (obs["cell_type"] == "type1")
    means = adata.layers["mc"][cells].sum(axis=0) / adata.layers["cov"][cells].sum(axis=0).clip(1)
    assert np.abs(means - truth["mu_type1"])[autosomal].mean() < 0.06


def test_seed_and_impossible_shares(tmp_path):
    def content(seed):
        return mv.datasets.simulate_plate(tmp_path, 2, 5, n_types=1, rng=seed).files[1].read_bytes()

    assert content(1) == content(1) != content(2)
    with pytest.raises(ValueError, match="more than 1"):
        mv.datasets.simulate_plate(tmp_path, empty=0.5, failed=0.6)
