import gzip
from datetime import date

import openpyxl
import pandas as pd
import pytest

import methvar as mv
from methvar.io.tables import lines
from methvar.io.tables.columns import stacked
from methvar.io.tables.sheet import read_annotations
from methvar.io.tables.text import open_table


def saved(folder, content, name="t.txt"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def rows(path):
    table = open_table(path, names=["cell"])
    frame = table.read(dict.fromkeys(table.columns, "optional"))
    return [table.columns, *frame.astype(object).where(frame.notna(), "").to_numpy().tolist()]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("above", [0, 300])
@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize(
    "notes",
    [
        [["x", '"'], ["x", '"']],
        [["x", '"'], ['"', "x"]],
        [['"', '"'], ['"', '"']],
        [['"low', "x"], ["x", "y"], ["x", '5"']],
        [['5" dish', '"G1" b'], ["x", '"open']],
    ],
)
def test_lone_quotes_are_text(notes, separator, above, streamed, tmp_path, monkeypatch):
    if streamed:
        monkeypatch.setattr(lines, "_HELD_PLAIN", 1)
    body = [[f"c{at}", *note] for at, note in enumerate([["x", "y"]] * above + notes + [["x", "y"]])]
    table = [["cell", "a", "b"], *body]
    assert rows(saved(tmp_path, "".join(separator.join(row) + "\n" for row in table))) == table


@pytest.mark.parametrize("above", [0, 300])
@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("note", ["a\nb", "a, b; c\n\n# d\ne", 'say "a"\nb', "a,\tb;", '"'])
def test_quoted_cells_are_whole(note, separator, above, tmp_path):
    body = [[f"c{at}", "x", "y"] for at in range(above)] + [["d", note, "y"], ["e", "x", note], ["f", "x", "y"]]
    pd.DataFrame(body).to_csv(tmp_path / "t.txt", sep=separator, header=["cell", "a", "b"], index=False)
    assert rows(tmp_path / "t.txt") == [["cell", "a", "b"], *body]


def test_lines_keep_their_numbers_below_a_cell_with_line_breaks(tmp_path):
    with pytest.raises(ValueError, match="line 4: 'n' is 'x'"):
        open_table(saved(tmp_path, 'cell,n,note\na,1,"b\nc"\nd,x,e\n')).read({"n": "count"})


def test_a_row_that_starts_like_a_comment_is_refused_anywhere(tmp_path):
    with pytest.raises(ValueError, match="line 302: '#' starts a comment"):
        rows(saved(tmp_path, "cell,a\n" + "x,y\n" * 300 + "#12,y\n"))


@pytest.mark.parametrize("above", [0, 3000])
@pytest.mark.parametrize(
    ("encoding", "donor"),
    [
        *(
            ("cp1252", donor)
            for donor in ("Müller", "Sørensen", "5 µM", "37°C", "Hélène", "é", "Ångström", "10\xd7", "±½ €")
        ),
        *((encoding, "Łukasz 对照") for encoding in ("utf-16", "utf-8-sig")),
    ],
)
def test_excels_encodings(encoding, donor, above, tmp_path):
    table = [["cell", "donor"], *([f"c{at}", "x"] for at in range(above)), ["d", donor]]
    text = "sep=;\r\n" + "".join(";".join(row) + "\r\n" for row in table)
    assert rows(saved(tmp_path, text.encode(encoding))) == table


def test_a_workbook_reads_like_its_text(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        [],
        ["Plate 3"],
        ["cell", "age", "p", "ok", "day", "note"],
        ["007", 3, 1.25e-12, True, date(2024, 1, 2), 'a\n5" dish'],
        ["NA", 4.0, None, False, date(2024, 1, 3), "Müller"],
    ]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    text = 'cell,age,p,ok,day,note\n007,3,1.25e-12,TRUE,2024-01-02,"a\n5"" dish"\nNA,4,,FALSE,2024-01-03,Müller\n'
    expected = read_annotations(saved(tmp_path, text))
    pd.testing.assert_frame_equal(read_annotations(tmp_path / "t.xlsx"), expected, check_exact=True)
    with pytest.raises(ValueError, match=r"cut\.xlsx is truncated"):
        rows(saved(tmp_path, (tmp_path / "t.xlsx").read_bytes()[:-50], "cut.xlsx"))


@pytest.mark.parametrize("title", ["", "Plate 3\n", "Plate 3,,\n,,\n"])
@pytest.mark.parametrize(
    "text",
    [
        "barcode,type,kind\nc1,control,x\nc2,sample,cell\nc3,control,x\n",
        "well,type,kind\nc1,sample,x\nc2,control,x\nc3,control,x\n",
        "well,type,kind\nc1,sample,cell\nc2,sample,cell\nc3,control,x\n",
        ",type,kind\nc1,sample,x\nc2,control,x\nc3,control,x\n",
        "well,type,kind\nc1,a,x\nc2,b,x\n\nc3,sample,cell\n",
        "well,type,kind\nc1,a,unknown\nc2,b,3\nc3,c,4\n",
    ],
)
def test_a_header_is_not_taken_from_the_data(text, title, tmp_path):
    annotations = read_annotations(saved(tmp_path, title + text))
    assert (list(annotations.index), list(annotations)) == (["c1", "c2", "c3"], ["type", "kind"])


@pytest.mark.parametrize("first", ["chr1\tNA\tNA\ta\t0\t+", "chr1\t100", "chr1\t1O0\t200\ta\t0\t+", "chr1\t\t\ta"])
def test_a_damaged_first_row_is_no_title(first, tmp_path):
    with pytest.raises(ValueError, match="line 1:"):
        mv.io.read_regions(saved(tmp_path, first + "\n" + "chr1\t300\t400\tb\t0\t+\n" * 3))


def test_bed_has_no_quoting(tmp_path):
    regions = mv.io.read_regions(saved(tmp_path, 'chr1\t1\t5\t"G1";\t.\t+\nchr1\t6\t9\ta"b\t.\t-\n'))
    assert list(regions.index) == ['"G1";', 'a"b']
    mv.io.write_bed(regions, tmp_path / "o.bed")
    assert (tmp_path / "o.bed").read_text() == 'chr1\t1\t5\t"G1";\t0\t+\nchr1\t6\t9\ta"b\t0\t-\n'


def test_first_lines_leave_the_rest_unread(tmp_path):
    text = "# remark\n" * 2000 + "".join(f"chr1\t{at}\n" for at in range(100_000))
    path = saved(tmp_path, gzip.compress(text.encode())[:-1000])
    assert lines.first_lines(path, 30) == (text.splitlines()[:2030], path)


@pytest.mark.parametrize(
    ("sheets", "expected"),
    [
        (["1 2", "1 NA", "1 2b"], ["1", "2", "1", None, "1", "2b"]),
        (["1.50 x", "1.50 2"], ["1.50", "x", "1.50", "2"]),
        (["01 x", "1 2"], ["01", "x", "1", "2"]),
        (["TRUE FALSE", "TRUE maybe"], ["TRUE", "False", "TRUE", "maybe"]),
        (["TRUE FALSE", "1 0"], ["True", "False", "1", "0"]),
        (["1 2", "NA NA"], [1, 2, None, None]),
    ],
)
def test_labels_stay_whole_across_sheets(sheets, expected, tmp_path):
    texts = ["cell,x\na,{}\nb,{}\n".format(*sheet.split()) for sheet in sheets]
    joined = stacked([read_annotations(saved(tmp_path, text))["x"] for text in texts])
    assert [None if pd.isna(value) else value for value in joined] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cell,a,\nc1,10,3\nc2,30,5\n", [["cell", "a", "column 3"], ["c1", "10", "3"], ["c2", "30", "5"]]),
        ("cell,a,,\nc1,x,,\nc2,y,redo,\n", [["cell", "a", "column 3"], ["c1", "x", ""], ["c2", "y", "redo"]]),
        (",cell,note\n0,c1,\n1,c2,\n", [["row_names", "cell", "note"], ["0", "c1", ""], ["1", "c2", ""]]),
    ],
)
def test_empty_last_fields_shift_no_names(text, expected, tmp_path):
    assert rows(saved(tmp_path, text)) == expected


def test_a_stray_separator_makes_no_unnamed_column(tmp_path):
    with pytest.raises(ValueError, match="line 3: there are more than the 2 fields"):
        rows(saved(tmp_path, "cell,n,\nc1,5,\nc2,1,000,\nc3,7,\n"))


@pytest.mark.parametrize("first", ["#A1", "#ff0000", " #x"])
def test_a_full_row_behind_a_hash_is_refused(first, tmp_path):
    with pytest.raises(ValueError, match="line 2: '#' starts a comment"):
        rows(saved(tmp_path, f"cell,a\n{first},y\nx,y\n"))


@pytest.mark.parametrize("header", ["cell,a", "#cell,a"])
def test_comments_and_repeated_headers_are_skipped(header, tmp_path):
    text = f"{header}\r\nc1,x\r\n#cell,a\r\n#note\r\n# one, two\r\nc2,y\r\n"
    assert rows(saved(tmp_path, text)) == [["cell", "a"], ["c1", "x"], ["c2", "y"]]


def test_lone_quotes_in_short_rows_are_text(tmp_path):
    text = 'cell,path,note,batch\na,c1.cov,"old\nb,c2.cov,dish 5"\nc,c3.cov,x,y\n'
    assert [row[2] for row in rows(saved(tmp_path, text))] == ["note", '"old', 'dish 5"', "x"]


@pytest.mark.parametrize("n_rows", [1, 5])
@pytest.mark.parametrize(
    ("note", "warns"),
    [
        ("low yield\nresorted, relysed, ok", False),
        ("low yield,\nredo, maybe, later, or, not", False),
        ("\nSox2, Pax6", False),
        ("markers:\nSox2,Pax6,Nes", True),
        ("\nSox2,Pax6", True),
    ],
)
def test_a_note_may_have_as_many_commas_as_a_row(note, warns, n_rows, tmp_path, caplog):
    text = "cell,path,note\n" + f'a,c1.cov,"{note}"\n' * n_rows
    assert rows(saved(tmp_path, text)) == [["cell", "path", "note"], *[["a", "c1.cov", note.strip()]] * n_rows]
    assert ("takes in the lines below" in caplog.text) == warns


@pytest.mark.parametrize("last", ['c2,7,x,5"', 'c2,7,,5"'])
def test_quotes_that_may_enclose_a_row_are_refused(last, tmp_path):
    with pytest.raises(ValueError, match=r"t\.txt, line 2: a quote opens here and closes on line 3"):
        rows(saved(tmp_path, f'cell,n,a,b\nc1,3,x,"big\n{last}\n'))


def test_a_workbooks_table_may_start_in_any_column(tmp_path):
    book = openpyxl.Workbook()
    for row in [["cell", None, "n"], ["c1", "x", 3]]:
        book.active.append([None, None, *row])
    book.save(tmp_path / "t.xlsx")
    assert rows(tmp_path / "t.xlsx") == [["cell", "column 2", "n"], ["c1", "x", "3"]]


@pytest.mark.parametrize("n_rows", [1, 3])
def test_a_sheets_column_may_be_named_by_a_number(n_rows, tmp_path):
    path = saved(tmp_path, "cell,path,2023\n" + "a,c1.cov,3\n" * n_rows)
    assert open_table(path, names=["path"], header_optional=True).columns == ["cell", "path", "2023"]


@pytest.mark.parametrize("margin", [1, 2])
def test_a_title_may_stand_left_of_a_spreadsheets_table(margin, tmp_path):
    table = [["cell", "n"], ["c1", "3"], ["c2", ""]]
    sheet = pd.DataFrame([["Plate 3"], [], *([None] * margin + row for row in table)])
    sheet.to_excel(tmp_path / "t.xlsx", header=False, index=False)
    sheet.to_csv(tmp_path / "t.csv", header=False, index=False, encoding="utf-8-sig")
    assert rows(tmp_path / "t.xlsx") == rows(tmp_path / "t.csv") == table
    assert rows(saved(tmp_path, "note,cell\n,c1\n,c2\n")) == [["note", "cell"], ["", "c1"], ["", "c2"]]
