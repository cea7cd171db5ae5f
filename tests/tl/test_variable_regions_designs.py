import numpy as np
import pandas as pd
import pytest
from planted import import_table, plant, plant_study, recovery

import methvar as mv

CELLS = np.arange(180)
NAMES = [f"cell{cell:05d}" for cell in CELLS]


def stored(planted, folder, **columns):
    return mv.io.import_calls(pd.DataFrame({"path": planted.write(folder), **columns}), folder / "sites")


@pytest.fixture(scope="module")
def ageing(tmp_path_factory):
    age, mouse = 3 + 7 * (CELLS // 45), CELLS // 15
    planted = plant_study(age, mouse, length=1_000_000, coverage=0.15, rng=1)
    columns = {"age": age, "mouse": mouse, "time": CELLS / 7, "lab": "north", "dose": 2.5}
    return planted, stored(planted, tmp_path_factory.mktemp("ageing"), gap=np.where(CELLS == 9, np.nan, age), **columns)


def test_the_effect_is_the_planted_slope(ageing):
    planted, store = ageing
    found = mv.tl.variable_regions(store, covariate="age", replicate_key="mouse")
    scores = recovery(found, planted.truth)
    assert scores["recall"] >= 0.9
    assert scores["precision"] >= 0.9
    # Noise on the logit scale and the prior each flatten the planted 0.7 over 21 months a little.
    assert 0.75 < found["effect"].abs().median() / (0.7 / 21) < 1
    adata = mv.io.read_calls(store, regions=found)
    mc, cov = (pd.DataFrame(adata.layers[name]).groupby(CELLS // 45).sum() for name in ("mc", "cov"))
    ratio = found["effect"] / np.polyfit([3, 10, 17, 24], mc / cov, 1)[0]
    assert ratio.between(0.7, 1.3).all()
    assert ratio.median() == pytest.approx(1, abs=0.1)


def test_units_and_order_of_the_covariate_do_not_matter(ageing):
    months = mv.tl.variable_regions(ageing[1], covariate="age", cells=NAMES[5:], n_jobs=1)
    days = pd.Series(1000 - 30 * 7 * (CELLS // 45), NAMES)[5:].sample(frac=1, random_state=0)
    found = mv.tl.variable_regions(ageing[1], covariate=days, n_jobs=3)
    pd.testing.assert_frame_equal(found.assign(effect=-30 * found["effect"]), months, rtol=1e-3)


@pytest.mark.parametrize(
    ("option", "values", "donors", "recall"),
    [
        ("groupby", CELLS // 90, CELLS // 30, 0.8),
        ("groupby", CELLS % 2, CELLS // 30, 0.9),
        ("groupby", (CELLS % 30 < 3 + CELLS // 30 * 5).astype(int), CELLS // 30, 0.8),
        ("covariate", CELLS % 30, CELLS // 30, 0.7),
    ],
    ids=["3 v 3", "paired", "paired and uneven", "within donors"],
)
def test_regions_where_donors_differ_are_not_called(option, values, donors, recall, tmp_path):
    planted = plant_study(values, donors, donor_sd=0.6, length=1_500_000, coverage=0.15, rng=2)
    store = stored(planted, tmp_path)
    scores = recovery(mv.tl.variable_regions(store, replicate_key=donors, **{option: values}), planted.truth)
    assert scores["recall"] >= recall
    assert scores["precision"] >= 0.9
    assert recovery(mv.tl.variable_regions(store, **{option: values}), planted.truth)["precision"] < 0.9


def test_small_samples_against_large_give_no_calls(tmp_path):
    """Relabelling donors alone would miss that a few cells stray further than many."""
    donors = np.repeat(np.arange(12), [1] * 6 + [29] * 6)
    store = stored(plant(n_cells=180, n_regions=0, length=2_000_000, coverage=0.2, rng=3), tmp_path)
    assert mv.tl.variable_regions(store, groupby=donors // 6, replicate_key=donors).empty


def test_a_covariate_of_level_or_depth_gives_no_calls(tmp_path):
    planted = plant(n_cells=300, n_regions=0, length=1_500_000, level_sd=1, depth_sd=0.8, rng=1)
    store = stored(planted, tmp_path)
    for covariate in (planted.level, np.exp(planted.level), planted.depth):
        assert mv.tl.variable_regions(store, covariate=covariate).empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "time"}, r"`groupby` \('time'\) is continuous.*`covariate`"),
        ({"groupby": "age", "covariate": "age"}, "not both"),
        ({"replicate_key": "mouse"}, "needs a `groupby` or `covariate`"),
        ({"covariate": "weight"}, "`covariate` is 'weight'.*sample sheet"),
        ({"covariate": [1, 2]}, "`covariate` must have.*180 cells"),
        ({"covariate": "gap"}, r"\('gap'\) is missing for 'cell00009'.*`cells`"),
        ({"covariate": "lab"}, r"\('lab'\) holds 'north'.*`groupby`"),
        ({"covariate": np.where(CELLS, CELLS, np.inf)}, "holds 'inf'"),
        ({"covariate": "dose"}, r"\('dose'\) is 2.5 in every cell"),
        ({"covariate": "age", "replicate_key": "gap"}, r"`replicate_key` \('gap'\) is missing"),
        ({"covariate": "age", "replicate_key": "mouse", "cells": NAMES[:75]}, "is 3 in 3 of the 5 donors"),
        ({"covariate": "time", "replicate_key": "lab"}, r"only within 'north' of `replicate_key` \('lab'\)"),
        ({"groupby": "age", "replicate_key": "mouse", "cells": NAMES[:75]}, "Group '10'.* 2 of the donors"),
        ({"groupby": "mouse", "replicate_key": "mouse"}, "1 of the donors"),
        ({"groupby": np.where(CELLS < 90, CELLS % 2, 2), "replicate_key": "mouse"}, "Group '2'.*several groups"),
    ],
)
def test_designs_that_cannot_be_tested(ageing, options, message):
    with pytest.raises(ValueError, match=message):
        mv.tl.variable_regions(ageing[1], **options)


def test_unpaired_donors_of_a_paired_design_are_named(ageing):
    with pytest.warns(UserWarning, match="does not vary in '0' of"):
        mv.tl.variable_regions(ageing[1], groupby=(CELLS % 2) * (CELLS >= 15), replicate_key="mouse")


def test_real_change_along_pseudotime(data_dir, tmp_path):
    store, cells = import_table(data_dir / "scnmt_locus_kremer2024", tmp_path)
    for column in ("ptime", "ptime2", "pt_avg"):
        time = cells[column].dropna()
        best = mv.tl.variable_regions(store, covariate=time).nlargest(1, "score").iloc[0]
        # The rate here falls from 0.5 to 0.1 early in the lineage, and returns at its end.
        assert 8_652_000 < best.start < 8_655_000 < 8_656_000 < best.end < 8_660_000
    assert mv.pl.locus(store, best, groupby=pd.qcut(time, 4)).has_data()
    rng = np.random.default_rng(0)
    shuffled = [pd.Series(rng.permutation(time), time.index) for _ in range(20)]
    assert sum(len(mv.tl.variable_regions(store, covariate=values)) > 0 for values in shuffled) <= 1


def test_groups_that_are_cut_by_level_give_no_calls(tmp_path):
    planted = plant(n_cells=1500, n_regions=0, length=500_000, level_sd=1, rng=1)
    assert mv.tl.variable_regions(stored(planted, tmp_path), groupby=planted.level > np.median(planted.level)).empty
