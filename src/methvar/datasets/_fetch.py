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
    try:
        return Path(cache.fetch(name))
    except OSError as error:  # also what a failed download raises
        raise OSError(
            f"{name} cannot be fetched from {cache.get_url(name)} into {cache.abspath} ({error}). Check the network, "
            "or set the environment variable METHVAR_DATA_DIR to a folder that can be written or that holds the file."
        ) from error
