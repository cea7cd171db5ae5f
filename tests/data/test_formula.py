import anndata as ad
import formulaic
import numpy as np
import pandas as pd
import pytest
from containers import as_mudata, from_counts

from methvar._data import modality
from methvar._data.formula import model_matrix

DONOR = np.arange(240) // 20


@pytest.fixture
def adata():
    rng = np.random.default_rng(0)
    obs = {
        "donor": DONOR.astype(str),
        "age": np.array([3, 10, 17, 24])[DONOR % 4],
        "sex": np.where(DONOR % 5 < 2, "F", "M"),
        "genotype": pd.Categorical.from_codes(DONOR // 4, ["WT", "Het", "KO"]),
        "ko": DONOR % 2 == 1,
        "drug": np.where(DONOR < 6, "a", "b"),
        "time": rng.random(240),
        "rna:n counts": rng.integers(1, 99, 240),
    }
    return ad.AnnData(obs=pd.DataFrame(obs, [f"cell_{index}" for index in range(240)]))


def build(adata, design, coef=None, donors=None, min_cells=3):
    return model_matrix(adata, design, coef, np.ones(adata.n_obs, bool), donors, min_cells)


@pytest.mark.parametrize(
    "design",
    [
        "~ sex + age",
        "genotype * time + ko",
        "~ sex + sex:age",
        "~ ko * drug * center(time)",
        "~ C(age) + log(`rna:n counts` + 1) + scale(time) + I(time**2)",
        "~ sex * bs(time, df=4)",
        "~ poly(age, 2) + C(genotype, contr.treatment('KO'))",
    ],
)
def test_the_matrix_has_formulaics_columns(adata, design):
    ours, theirs = build(adata, design).values, np.asarray(formulaic.model_matrix(design, adata.obs), float)
    assert ours.shape == theirs.shape
    assert np.isclose(ours[:, :, None], theirs[:, None]).all(axis=0).any(axis=0).all()


def test_a_natural_spline_spans_formulaics_beside_the_intercept(adata):
    ours, theirs = build(adata, "cr(time, df=4)").values, formulaic.model_matrix("0 + cr(time, df=4)", adata.obs)
    assert ours.shape[1] == np.linalg.matrix_rank(np.hstack([ours, theirs])) == 4


@pytest.mark.parametrize(
    ("design", "coef", "expected"),
    [
        ("~ sex + age", None, [("age", "24", "3")]),
        ("~ sex + age", ["sex", "age", "sex"], [("sex", "M", "F"), ("age", "24", "3")]),
        ("~ ko * drug", None, [("ko:drug", "True:b", "False:a")]),
        ("~ ko * drug", "drug : ko", [("drug:ko", "b:True", "a:False")]),
        ("~ genotype", "genotype", [("genotype[Het]", "Het", "WT"), ("genotype[KO]", "KO", "WT")]),
        ("~ genotype", "genotype[KO]", [("genotype[KO]", "KO", "WT")]),
        ("~ C(sex, 'M')", None, [("sex", "F", "M")]),
        ("~ bs(age, df=3)", None, [("age", "peak", "trough")]),
        ("~ bs(age, df=3)", "age", [("age", "peak", "trough")]),
        ("~ bs(age, df=3)", "bs(age,df=3)", [("bs(age,df=3)", "peak", "trough")]),
        ("~ age + I(age**2)", "age", [("age", "24", "3")]),
        ("~ sex + sex:age", "sex:age", [("sex[F]:age", "F:24", "F:3"), ("sex[M]:age", "M:24", "M:3")]),
        ("~ `rna:n counts`", "rna:n counts", [("rna:n counts", "98", "1")]),
    ],
)
def test_terms_are_named_as_written_with_their_sides(adata, design, coef, expected):
    assert [(term.label, term.level, term.reference) for term in build(adata, design, coef).tested] == expected


def test_columns_ends_and_sides(adata):
    model = build(adata, "~ genotype + sex * age", ["genotype[KO]", "age", "sex:age"])
    ko, age, both = model.tested
    obs = adata.obs
    np.testing.assert_array_equal(model.values[:, ko.columns[0]], obs["genotype"] == "KO")
    np.testing.assert_array_equal(ko.side, obs["genotype"].map({"KO": 0, "WT": 1, "Het": -1}))
    np.testing.assert_array_equal(age.side, obs["age"] < 15)
    np.testing.assert_array_equal(model.values[:, both.columns[0]], (obs["sex"] == "M") * obs["age"])
    assert [term.ends.ravel().tolist() for term in model.tested] == [[1, 0], [24, 3], [21, 0]]
    assert [term.span for term in model.tested] == [1, 21, 21]
    assert model.sources == ["genotype", "sex", "age"]


def test_a_mudatas_own_columns_serve(adata):
    data = as_mudata(met=from_counts(*np.ones((2, 240, 2), int)))
    data.obs["age"] = adata.obs["age"].to_numpy()
    assert build(modality(data, "met"), "age").tested[0].level == "24"


@pytest.mark.parametrize(
    "factor",
    ["open({path!r}, 'w')", "log(open({path!r}, 'w'))", "bs(age, df=open({path!r}, 'w'))", "age.to_csv({path!r})"],
)
@pytest.mark.parametrize("template", ["~ {}", "~ {{{}}}", "~ sex:I({})"])
def test_no_code_is_run(adata, tmp_path, factor, template):
    with pytest.raises(ValueError, match="`design` cannot hold"):
        build(adata, template.format(factor.format(path=str(tmp_path / "made"))))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("design", "coef", "message"),
    [
        ("~ weight", None, r"no column 'weight' \(from `design`\)"),
        ("y ~ age", None, "nothing before the '~'"),
        ("~ age + (1 | donor)", None, "give donors as `replicate_key`"),
        ("~ age +", None, "cannot be read"),
        ("~ log(age age)", None, "cannot be read"),
        ("~ 0 + age", None, "no intercept"),
        ("~ 1", None, "no term to test"),
        ("~ age", "sex", "'sex', which is no term"),
        ("~ age", [], "is no term"),
        ("~ log(time) + sqrt(time)", "time", "could mean several"),
        ("~ same + age", None, "'same' is '1.0' in every cell"),
        ("~ bs(same, df=3)", None, "in every cell"),
        ("~ donor + age", None, "'age' is confounded with 'donor'"),
        ("~ age + time + weeks", "age", "'weeks' is confounded with 'age':"),
        ("~ genotype * drug", None, "'genotype:drug' .* have no cells"),
        ("~ ko:drug", None, r"Write it with '\*'"),
        ("~ gappy", None, r"obs\['gappy'\].* missing or infinite for 'cell_1', 'cell_2'"),
        ("~ blank", None, r"obs\['blank'\].* missing or infinite for 'cell_0'"),
        ("~ log(age - 3)", None, r"'log\(age - 3\)'.* infinite"),
        ("~ log(sex)", None, "needs numbers"),
        ("~ bs(age, df=5)", None, "the 4 distinct values of 'age'"),
        ("~ cr(time)", None, "cannot be computed"),
        ("~ cr(time, df=2)", None, "at least 3"),
        ("~ C(class)", None, "backticks"),
        ("~ C(sex, 'X')", None, "names 'X'"),
        ("~ C(time)", None, "240 levels"),
        ("~ rare", None, "the level 'yes' has 2 cells"),
        ("~ first", None, "'True' has only one donor"),
        ("~ C(age) + genotype + sex + drug + bs(number, df=4)", "sex", "with 12 donors"),
    ],
)
def test_what_cannot_be_estimated_is_named(adata, design, coef, message):
    adata.obs = adata.obs.assign(
        same=1.0,
        weeks=adata.obs["age"] * 4.35,
        gappy=np.r_[1, np.nan, np.inf, np.arange(237)],
        blank=["", *adata.obs["sex"][1:]],
        rare=["yes"] * 2 + ["no"] * 238,
        first=DONOR == 0,
        number=np.random.default_rng(0).random(12)[DONOR],
    )
    with pytest.raises(ValueError, match=message):
        build(adata, design, coef, DONOR)


def test_donors_may_be_a_term_beside_one_that_varies_within_them(adata):
    assert build(adata, "~ donor + time", donors=DONOR).values.shape == (240, 13)


def test_some_cells_keep_the_names_and_the_reference_of_all(adata):
    genotype = adata.obs["genotype"]
    (term,) = model_matrix(adata, "genotype", None, (genotype != "Het").to_numpy()).tested
    assert term.label == "genotype[KO]"
    with pytest.raises(ValueError, match="No cell has 'WT', the reference level"):
        model_matrix(adata, "genotype", None, (genotype != "WT").to_numpy())
