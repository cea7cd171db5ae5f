import pytest

import methvar as mv


def test_writers_replace_their_own_kind_but_no_input_or_other_file(tmp_path):
    files = mv.datasets.simulate_calls(tmp_path, n_cells=4, n_regions=20)
    adata, calls = mv.io.read_calls(files.sheet, regions=files.regions), next(tmp_path.glob("*.cov.gz"))
    for _ in range(2):
        mv.io.write_bed(adata, tmp_path / "out.bed")
        mv.io.write_table(adata, tmp_path / "out.tsv.gz")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for write, data, path in [
        (mv.io.write_bed, adata, files.regions),
        (mv.io.write_bed, mv.io.read_regions(files.regions).head(3), files.regions),
        (mv.io.write_table, mv.io.read_table(tmp_path / "out.tsv.gz")[:2], tmp_path / "out.tsv.gz"),
        (mv.io.write_table, adata, calls),
        (mv.io.write_bed, adata, files.sheet),
    ]:
        with pytest.raises(ValueError, match=r"were read from|another kind of file"):
            write(data, path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
