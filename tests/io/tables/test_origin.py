import pytest

import methvar as mv


@pytest.mark.parametrize(
    ("header", "row", "as_regions", "as_counts"),
    [
        ("chrom start end a b", "chr1 11 20", 11, 11),
        ("chr chromStart chromEnd IP input", "chr1 11 20", 11, 11),
        ("chr start end IP input", "chr1 0 20", 0, 0),
        ("chrom start end width a b", "chr1 11 20 10", 10, 10),
        ("seqnames start end width IP input", "chr1 11 20 9", 11, 11),
        ("Geneid Chr Start End a b", "p1 chr1 11 20", 10, 10),
        ("chr start end strand summit a b", "chr1 11 20 + 15", 10, 10),
        ("chr start end IP input", "chr1 11 20", "asks", 10),
        ("chr start end a b", "chr1 11 20", 11, "asks"),
    ],
)
def test_no_table_has_two_origins(header, row, as_regions, as_counts, tmp_path):
    path = tmp_path / "t.txt"
    path.write_text(f"{header}\n{row} 3 4\n")
    ip, background = header.split()[-2:]

    def counts(path, **options):
        return mv.io.read_merip(path, ip=ip, input=background, **options).var

    for read, start in [(mv.io.read_regions, as_regions), (counts, as_counts)]:
        if start == "asks":
            with pytest.raises(ValueError, match=r"t\.txt.*zero_based"):
                read(path)
            assert [read(path, zero_based=answer)["start"].item() for answer in (True, False)] == [11, 10]
        else:
            assert read(path)["start"].item() == start


@pytest.mark.parametrize(("width", "start"), [(9, 11), (10, 10)])
def test_a_long_table_has_the_origin_of_its_regions(width, start, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(f"feature,cell,cov,mc,chrom,start,end,width\nf,c,2,1,chr1,11,20,{width}\n")
    assert mv.io.read_table(path).var["start"].item() == mv.io.read_regions(path)["start"].item() == start
