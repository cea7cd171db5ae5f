import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import methvar as mv
from methvar.io.commit import READ_FROM, check_replaceable, replacing, working


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_writers_of_one_file_take_turns(tmp_path):
    (path := tmp_path / "count.txt").write_text("0")

    def add_one(_):
        with replacing(path) as scratch:
            scratch.write_text(str(int(path.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(60)))
    assert contents(tmp_path) == {"count.txt": "60"}


def test_a_failure_leaves_no_trace(tmp_path):
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "new" / "folder" / ("n" * 255)) as scratch:
        scratch.write_text(str(1 / 0))
    assert contents(tmp_path) == {}
    with pytest.raises(ValueError, match="not a file"), replacing(tmp_path):
        pass


def test_inputs_and_files_of_another_kind_are_not_replaceable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = mv.datasets.simulate_calls("calls", n_cells=2, n_regions=5)
    adata, table = mv.io.read_calls(files.sheet, regions="calls/regions.bed"), pd.DataFrame()
    table.attrs[READ_FROM] = [str(files.regions.absolute())]
    monkeypatch.chdir("calls")
    Path("link.bed").symlink_to("regions.bed")
    for data in (adata[:, :2], adata.var[:2], table):
        with pytest.raises(ValueError, match="were read from"):
            check_replaceable("link.bed", data, first_line=".*\n")
    calls = files.files[0].name
    with pytest.raises(ValueError, match="another kind of file"):
        check_replaceable(calls, adata, first_line="Feature.*\n")
    Path("empty.tsv").touch()
    for path in (calls, "empty.tsv", "new.tsv"):
        check_replaceable(path, adata, first_line="chr.*\n")


KILLED_COMMIT = """
import os, pathlib, signal, sys
from methvar.io.commit import working

out, moves_left, replace = pathlib.Path(sys.argv[1]), int(sys.argv[2]), pathlib.Path.replace
def replace_or_die(self, target):
    global moves_left
    if not moves_left:
        os.kill(os.getpid(), signal.SIGKILL)
    moves_left -= 1
    return replace(self, target)
pathlib.Path.replace = replace_or_die
with working(out / "work", out) as work:
    for name in "ab":
        (work.staging / name).write_text("new")
    work.commit({work.staging / name: out / name for name in "ab"}, outdated=[out / "c"])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize("moves", range(5))
def test_a_killed_commit_is_all_or_nothing_for_the_next_job(tmp_path, moves):
    for name in "abc":
        (tmp_path / name).write_text("old")
    killed = subprocess.run([sys.executable, "-c", KILLED_COMMIT, tmp_path, str(moves)], check=False)
    assert killed.returncode == -signal.SIGKILL
    with working(tmp_path / "work", tmp_path):
        pass
    assert contents(tmp_path) == (dict.fromkeys("ab", "new") if moves else dict.fromkeys("abc", "old"))


def test_a_failed_commit_is_undone(tmp_path):
    (tmp_path / "a").write_text("old")

    def commit():
        with working(tmp_path / "work", tmp_path) as work:
            (work.staging / "a").write_text("new")
            work.commit({work.staging / "a": tmp_path / "a", work.staging / "absent": tmp_path / "b"})

    with pytest.raises(FileNotFoundError):
        commit()
    assert contents(tmp_path) == {"a": "old"}


def test_a_second_job_is_refused_and_disturbs_nothing(tmp_path):
    with working(tmp_path / "work", Path("out")) as work:
        (work.staging / "a").write_text("new")
        with pytest.raises(ValueError, match="Another job is writing out"), working(tmp_path / "work", Path("out")):
            pass
        work.commit({work.staging / "a": tmp_path / "a"})
    assert contents(tmp_path) == {"a": "new"}


def test_a_users_files_in_the_work_folder_stay(tmp_path):
    with working(tmp_path / "work", tmp_path, keeps="part") as work:
        for name in ("part", "notes"):
            (work.folder / name).write_text(name)
    with pytest.raises(ValueError, match="did not write 'notes'"), working(tmp_path / "work", tmp_path):
        pass
    assert contents(tmp_path) == {"work": False, "work/notes": "notes"}
