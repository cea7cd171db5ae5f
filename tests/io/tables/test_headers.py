import pandas as pd
import pytest

from methvar.io.tables.headers import HEADERS, find_column, name_key
from methvar.io.tables.sheet import read_sheet


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        (["sample", "Cell ID"], "Cell ID"),
        (["CELL_ID", "cell_id"], "cell_id"),
        (["age", "#Sample"], "#Sample"),
        (["age"], None),
    ],
)
def test_the_best_name_wins_and_then_its_exact_spelling(columns, found):
    assert find_column(columns, ["cell_id", "sample"], source="a.csv") == found


@pytest.mark.parametrize("columns", [["File", "FILE"], ["file", "file"]])
def test_a_sheet_with_two_columns_for_one_name_is_refused(columns):
    with pytest.raises(ValueError, match="sample sheet has the column 'file' more than once"):
        read_sheet(pd.DataFrame([["a.cov", "b.cov"]], columns=columns), files={"calls": ["file"]}, names=["cell"])


@pytest.mark.parametrize("kind", HEADERS)
def test_no_name_has_two_roles_in_one_table(kind):
    keys = [name_key(name) for names in HEADERS[kind].values() for name in names]
    assert len(set(keys)) == len(keys)
