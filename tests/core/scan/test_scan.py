import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import plant

from methvar.core.scan.scan import Span, _disjoint, scan
from methvar.core.scan.tiles import Calls, Levels, make_tiles
from methvar.core.scan.windows import SCORE_STEP, SCORE_STEPS, Window, bayes_factors, gather, regress

LENGTH = 1_000_000


def calls_of(planted, chrom):
    rows = planted.calls.filter(chrom=chrom)
    cell, pos = (rows[name].to_numpy().astype(np.uint32) for name in ("cell", "pos"))
    return Calls(cell, pos, rows["methylated"].to_numpy(writable=True))


def test_projections_equal_ridge_regression():
    rng = np.random.default_rng(0)
    tiles = make_tiles(calls_of(plant(n_cells=70, length=40_000, n_regions=0), 0), 0, 200, Levels.flat(70))
    design, window = rng.normal(0, 0.3, (4, 70)).astype(np.float32), Window.empty(70, 4)
    n = gather(tiles, 20, 40, np.zeros(70, np.float32), window)[0]
    total, occam = regress(window, n, design)

    scale, columns, value = window.scale[:n], design[:, window.cell[:n]].T, window.value[:n]
    columns = (columns - np.average(columns, axis=0, weights=scale**2)) * scale[:, None]
    information = columns.T @ columns + np.eye(4)
    for pairing in (0, 1, 31):
        product = columns.T @ np.roll(value, -pairing)
        assert np.sum(window.projection[:, pairing] ** 2) == pytest.approx(
            product @ np.linalg.solve(information, product), 1e-3
        )
    assert occam == pytest.approx(np.log(np.linalg.det(information) / information[0, 0]) / 2, 1e-4)
    assert total == pytest.approx(value @ value, 1e-4)


@pytest.mark.parametrize(
    "nuisance", [{"local_sd": 2}, {"type_depth": 8, "shares": (1, 4)}, {"n_cells": 16, "coverage": 0.3}]
)
def test_shuffles_predict_the_scores_of_null_windows(nuisance):
    planted = plant(length=5 * LENGTH, n_regions=0, level_sd=0, **nuisance)
    n_cells, null, scores = len(planted.types), np.zeros(SCORE_STEPS), []
    design = np.vstack([np.zeros(n_cells), np.eye(3)[:, planted.types] / 4]).astype(np.float32)
    bounds = np.arange(0, 24_990, 5)[:, None] + [0, 5]
    for chrom in range(2):
        tiles = make_tiles(calls_of(planted, chrom), 0, 25_000, Levels.flat(n_cells))
        scores.append(bayes_factors(tiles, bounds, design[0], design, Window.empty(n_cells, 4), chrom, null))
    for cut in (1, 2):
        expected = null[round(cut / SCORE_STEP) :].sum()
        assert expected > 5
        assert abs(np.sum(np.array(scores) >= cut) - expected) < 3 * expected**0.5 + 0.15 * expected


@pytest.mark.parametrize(
    "nuisance",
    [{"local_sd": 2}, {"local_sd": 1.5, "local_reach": 20_000}, {"type_depth": 0.1}, {"type_level": 2}, {"loss": 0.7}],
)
def test_nuisances_alone_give_no_calls(nuisance):
    planted = plant(length=LENGTH, n_regions=0, rng=5, **nuisance)
    spans = [Span(chrom, 0, LENGTH) for chrom in range(2)]
    for groups in (None, planted.types):
        options = {"groups": groups, "widths": [800, 1600, 3200], "rng": np.random.default_rng(0)}
        found = scan(lambda span: calls_of(planted, span.chrom), spans, 120, **options)
        assert np.sum(found.qvalue <= 0.05) <= 1


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 30), st.integers(1, 8), st.integers(1, 9))))
def test_joined_regions_cover_each_tile_once(regions):
    rows = np.array([(chrom, start, start + size, score) for chrom, start, size, score in regions], float).reshape(
        -1, 4
    )

    def tiles(table):
        return [(chrom, tile) for chrom, start, end, _ in table.astype(int).tolist() for tile in range(start, end)]

    assert tiles(_disjoint(rows)) == sorted(set(tiles(rows)))
    assert _disjoint(rows)[:, 3].max(initial=0) == rows[:, 3].max(initial=0)
