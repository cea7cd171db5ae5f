import numpy as np
import pytest

import methvar as mv


def test_files_follow_the_truth(tmp_path):
    files = mv.datasets.simulate_calls(tmp_path, n_cells=45, n_regions=300)
    adata = mv.io.read_calls(files.sheet, regions=files.regions)
    assert list(adata.var_names) == list(files.truth.index)
    means = []
    for name, rows in adata.obs.groupby("cell_type", observed=True).indices.items():
        means.append(adata.layers["mc"][rows].sum(0) / adata.layers["cov"][rows].sum(0))
        assert np.abs(means[-1] - files.truth[f"mu_{name}"]).mean() < 0.05
    assert files.truth["variable"].to_numpy()[np.argsort(np.ptp(means, axis=0))[-30:]].mean() > 0.9


def test_seed_and_own_files_only(tmp_path):
    def content(seed):
        return mv.datasets.simulate_calls(tmp_path / "a", n_cells=2, n_regions=5, rng=seed).files[1].read_bytes()

    assert content(1) == content(1) != content(2)
    (tmp_path / "cells.tsv").write_text("mine")
    with pytest.raises(ValueError, match="not replaced"):
        mv.datasets.simulate_calls(tmp_path)
    assert (tmp_path / "cells.tsv").read_text() == "mine"
