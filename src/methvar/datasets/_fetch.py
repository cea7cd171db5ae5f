"""Download public files once, checked against their hashes."""

import csv
from importlib.resources import files
from pathlib import Path

import pooch


def fetch(name: str) -> Path:
    """Return the path of a registered file in the cache, which ``METHVAR_DATA_DIR`` can move."""
    rows = list(csv.DictReader(files(__package__).joinpath("registry.tsv").read_text().splitlines(), delimiter="\t"))
    cache = pooch.create(
        path=pooch.os_cache("methvar"),
        base_url="",
        env="METHVAR_DATA_DIR",
        registry={row["file"]: row["sha256"] for row in rows},
        urls={row["file"]: row["url"] for row in rows},
    )
    return Path(cache.fetch(name))
