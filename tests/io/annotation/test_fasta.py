import gzip
import os

import pyfaidx
import pytest

from methvar.io.annotation.fasta import Genome

TEXT = b">chr1 first\nACGTA\nCGTAC\nGT\n>chr2\nttcga\n"


def check(path):
    with Genome(path) as genome:
        assert [genome.bases(name, 0, 99).tobytes() for name in "12"] == [b"ACGTACGTACGT", b"TTCGA"]
    assert genome.text.tobytes() == TEXT


def test_compressed(tmp_path):
    (tmp_path / "g.fa.gz").write_bytes(gzip.compress(TEXT))
    check(tmp_path / "g.fa.gz")
    (tmp_path / "g.fa.gz").write_bytes(gzip.compress(TEXT)[:-9])
    with pytest.raises(ValueError, match=r"g\.fa\.gz cannot be read"):
        Genome(tmp_path / "g.fa.gz")
    pysam = pytest.importorskip("pysam")
    (tmp_path / "b.fa").write_bytes(TEXT)
    pysam.tabix_compress(str(tmp_path / "b.fa"), str(tmp_path / "b.fa.gz"))
    pysam.faidx(str(tmp_path / "b.fa.gz"))
    check(tmp_path / "b.fa.gz")


@pytest.mark.parametrize("indexed", [None, TEXT, TEXT[:27], b">chr1 first\nACGTAC\nGTACGT\n\n>chr2\nttcga\n"])
@pytest.mark.parametrize("age", [-1000, 1000])
def test_read_only_with_an_index_that_is_absent_old_or_wrong(tmp_path, indexed, age, monkeypatch):
    path = tmp_path / "g.fa"
    if indexed:
        path.write_bytes(indexed)
        pyfaidx.Faidx(path).close()
        os.utime(f"{path}.fai", (path.stat().st_mtime + age,) * 2)
    if indexed == TEXT:
        monkeypatch.delattr(pyfaidx.Faidx, "build_index")
    path.write_bytes(TEXT)
    tmp_path.chmod(0o555)
    try:
        check(path)
    finally:
        tmp_path.chmod(0o755)


@pytest.mark.parametrize("line_end", [b" \n", b"\r"])
def test_line_ends_that_would_shift_positions(tmp_path, line_end):
    (tmp_path / "g.fa").write_bytes(TEXT.replace(b"\n", line_end))
    with pytest.raises(ValueError, match="lines end in spaces"):
        Genome(tmp_path / "g.fa")


@pytest.mark.parametrize("name", ["g.fa.bgzf", "g.fa"])
def test_compression_is_told_by_content(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(TEXT))
    check(tmp_path / name)
