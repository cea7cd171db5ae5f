"""Time every public function and command, each in a new process: python -m benchmarks --help."""

import argparse
import json
import subprocess
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from .harness import CASES, SIZES, load_cases, measure

HEADER = (
    "| Case | Input | Cold (s) | Warm (s) | Peak (MB) | Baseline | Baseline (s) | Baseline / cold | Baseline / warm |\n"
    "|---|---|--:|--:|--:|---|--:|--:|--:|"
)


def table_row(row):
    times = [row[key] for key in ("cold_s", "warm_s")]
    cells = [f"`{row['case']}`", row["input"], *(f"{time:.2f}" if time else "" for time in times), f"{row['MB']:,.0f}"]
    if baseline := row.get("baseline_s"):
        cells += [row["baseline"], f"{baseline:.2f}", *(f"{baseline / time:,.1f}" if time else "" for time in times)]
    return "| " + " | ".join(cells + [""] * (9 - len(cells))) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("match", nargs="*", help="run only cases with these names; * is a wildcard")
    parser.add_argument("--size", nargs="+", choices=SIZES, default=SIZES, help="large is ten times usual")
    parser.add_argument("--no-baselines", action="store_true")
    parser.add_argument("--scratch", type=Path, help="keep generated inputs here, for later runs")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    parser.add_argument("--in-process", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_process:
        print(json.dumps(measure(options.match[0], options.size[0], options.scratch, not options.no_baselines)))
        return 0

    names = [name for name in load_cases() if not options.match or any(fnmatchcase(name, p) for p in options.match)]
    options.out.mkdir(parents=True, exist_ok=True)
    failed = False
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.scratch or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        for size in options.size:
            # Rows of other cases stay, so that a table can be brought up to date case by case.
            path = options.out / f"{size}.md"
            rows = {line.split("`")[1]: line for line in path.read_text().splitlines()[2:]} if path.exists() else {}
            print(f"\n{size}\n\n{HEADER}", flush=True)
            for name in names:
                child = [sys.executable, "-m", "benchmarks", name, "--in-process", "--size", size, "--scratch", scratch]
                done = subprocess.run(child + ["--no-baselines"] * options.no_baselines, capture_output=True, text=True)
                if done.returncode:
                    failed = True
                    print(f"{name} failed:\n{done.stderr}", file=sys.stderr)
                    continue
                rows[name] = table_row(json.loads(done.stdout.splitlines()[-1]))
                print(rows[name], flush=True)
                path.write_text("\n".join([HEADER, *(rows[name] for name in sorted(CASES) if name in rows), ""]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
