"""Rerun the studies of accuracy and error rates, each into a table and a figure."""

import argparse
import pkgutil
import subprocess
import sys
from pathlib import Path

STUDIES = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(STUDIES)}")
parser.add_argument("--quick", action="store_true", help="fewer settings and seeds")
parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)
failed = []
for name in options.names or STUDIES:
    print(name, flush=True)
    # A process each, so that no study's times gain from what another compiled.
    code = f"import sys, pathlib, {__package__}.{name} as study; study.main(pathlib.Path(sys.argv[1]), {options.quick})"
    if subprocess.run([sys.executable, "-c", code, options.out]).returncode:
        failed.append(name)
    else:
        print((options.out / f"{name}.tsv").read_text())
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
