from pathlib import Path

import pytest

from methvar.cli._load import load
from methvar.cli._options import Reading


@pytest.mark.parametrize(
    ("name", "options", "refused"),
    [
        ("counts.h5ad", Reading(exclude_chroms=("X",)), "--exclude-chroms"),
        ("cells.h5", Reading(window=100, pool_strands=True), "--pool-strands"),
    ],
)
def test_options_that_cannot_apply_are_not_ignored(tmp_path, name, options, refused):
    with pytest.raises(ValueError, match=f"Leave out `{refused}`"):
        load([Path(name)], options, tmp_path)
