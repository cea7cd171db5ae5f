import inspect
import pkgutil
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import methvar as mv
import methvar.core
from methvar._optional import require

PUBLIC = [(space, name) for space in ("io", "pp", "tl", "get", "pl", "datasets") for name in getattr(mv, space).__all__]


def modules_after(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    )


def test_importing_and_asking_for_help_load_nothing_heavy():
    assert not modules_after("import methvar.cli") & {"jax", "matplotlib", "anndata", "numba", "numpy"}


def test_core_needs_no_anndata():
    names = [module.name for module in pkgutil.walk_packages(methvar.core.__path__, "methvar.core.")]
    assert not modules_after(f"import {', '.join(names)}") & {"anndata", "scanpy", "mudata", "matplotlib"}


@pytest.mark.parametrize(("space", "name"), PUBLIC)
def test_every_public_function_has_an_example(space, name):
    assert f"mv.{space}.{name}(" in inspect.getdoc(getattr(getattr(mv, space), name))


@pytest.mark.parametrize(("space", "name"), PUBLIC)
def test_no_placeholder_is_left_in_a_docstring(space, name):
    assert not re.search(r"(?m)^\{\w+\}$", inspect.getdoc(getattr(getattr(mv, space), name)))


def test_n_jobs_reaches_every_pass_and_ends_with_the_call(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        "methvar._parallel.ThreadPoolExecutor", lambda size: sizes.append(size) or ThreadPoolExecutor(1)
    )
    adata = mv.datasets.simulate_groups(n_features=100)
    sizes.clear()
    mv.tl.diff(adata, "group", n_jobs=7)
    assert set(sizes) == {7}
    monkeypatch.setattr(mv.settings, "n_jobs", 3)
    mv.pp.qc(adata)
    assert sizes[-1] == 3


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pysam", None)
    with pytest.raises(ImportError, match=r"pip install 'methvar\[bam\]'"):
        require("pysam", extra="bam")


def test_nothing_needs_a_writable_install_or_home(tmp_path):
    package = shutil.copytree(Path(mv.__file__).parent, tmp_path / "methvar", ignore=shutil.ignore_patterns("__py*"))
    # A file in the place of each cache folder stops root too, which permissions would not.
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    nowhere = str(package / "__pycache__/home")
    environment = {"PYTHONPATH": str(tmp_path), "HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    script = "import methvar as mv; a = mv.datasets.simulate(); mv.pp.qc(a); print(mv.__file__, a.var['n_cells'].max())"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.startswith(str(package)), done.stderr
