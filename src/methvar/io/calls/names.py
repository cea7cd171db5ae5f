"""What the names of files of calls say: the cell, the part of it that a file holds, and the context."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from methvar.genome.chromosomes import chrom_key
from methvar.genome.contexts import context_name, context_pattern, overlap

from .head import read_head

OWN_SUFFIXES = "cov|allc|cgmap|bedmethyl|methylkit"
SUFFIXES = f"{OWN_SUFFIXES}|bedgraph|bed|tsv|txt|csv|tab|gz|bgz"
# What tools add to a cell's name, context included.
_ENDING = re.compile(
    rf"(\.(?i:{SUFFIXES}|bismark|zero|deduplicated|myCpG)|[._]bismark(_bt2|_hisat2)?(_pe)?|\.merged_CpG_evidence"
    r"|[._-](?i:nome|allc|(non_cpg|cpg|gpc|chg|chh)(_report)?|cx_report)"
    r"|[._-](CG|CH|CX|GCH|HCG|WCG)|\.(cg|ch|cx))+$"
)
_BEGINNING = re.compile(r"^(allc_|(Non_CpG|CpG|CHG|CHH)_context_)")

_LONG_WORDS, _SHORT_WORDS = "non_cpg|cpg|gpc|chg|chh", "CG|CH|CX|GCH|HCG|WCG"
_LONG_CONTEXT = re.compile(rf"(?:^|[._-])((?i:{_LONG_WORDS})|CX)(?=[._-]|$)")
_SHORT_CONTEXT = re.compile(rf"(?i)[._-]({_SHORT_WORDS})(?=\.|$)")
_ANY_CONTEXT = re.compile(rf"(?i)(?:^|[._-])({_LONG_WORDS}|m?(?:{_SHORT_WORDS}))(?:_context)?(?=[._-]|$)")
_FOLDER = re.compile(r"(?i:(cpg|gpc|chg|chh)(_level|_calls)?)|(CG|CH|CX|acc)|met")
_MEANING = {"NON_CPG": "CH", "CX": "any", "HCG": "CG", "WCG": "CG", "ACC": "GpC"}
_UNLABELLED = re.compile(r"(?i)\.(cov|bedgraph|methylkit)\b")
_ROW_LABEL = re.compile(r"CG|C[ACGTH]{2}|[ACGT]C[ACGT]{2}")

# What trimming, mapping and sorting leave in a stem. Other words may name a cell, as a barcode does.
_PROCESSING = re.compile(
    r"([._]trim(med)?|\.f(ast)?q(\.gz)?|_bismark_(bt2|hisat2|mm2)(_pe)?([._](sort(ed)?|dedup(licated)?))*)(?=[._]|$)"
)
# Bismark's mark on reads that were mapped again singly, after Trim Galore's on the two files of a pair.
_MARKS = re.compile(r"(?:_val_([12]))?(?:_(?:unmapped|ambiguous)_reads_([12]))?$")
_MATE = re.compile(r"(.+)[._]R?([12])(?:_001)?")
_LANE = re.compile(r"(?:(_S\d+)_L00[1-8](?:_R[12*])?|_L00[1-8]_R[12*])(?:_001)?$")
_FIRST_ROWS = 128  # among so many cytosines, one is a CpG


class _FirstRows(NamedTuple):
    chrom_keys: set[str]
    context_patterns: set[int]


@dataclass(frozen=True)
class FileName:
    """What is known of one file. Make them with `read_names`."""

    path: Path
    stem: str
    """The name without what tools add to it, and without the context."""
    context: str | None
    cell: str
    """The stem without the chromosome, lane or mate."""
    reads: str
    """The stem without the chromosome: the same for all files that were made from one set of reads."""
    chrom: str | None = None
    """The chromosome, if the file is one of a set with one each."""
    library: str = ""
    """The pattern that the names of a cell's lanes and mates share, such as ``A_R*``."""

    @property
    def folders(self) -> tuple[str, ...]:
        """The folders above the file, but for those of a context."""
        return tuple(part for part in self.path.parts[1:-1] if not _FOLDER.fullmatch(part))

    @cached_property
    def head(self) -> _FirstRows:
        """What the first rows show. A damaged file shows nothing: the reader reports it."""
        rows = []
        with suppress(ValueError):
            rows = head.rows if (head := read_head(self.path, _FIRST_ROWS)) else []
        labels = filter(_ROW_LABEL.fullmatch, {field for row in rows for field in row[2:]})
        return _FirstRows(set(map(chrom_key, {row[0] for row in rows})), set(map(context_pattern, labels)))


def split_name(name: str) -> tuple[str, str]:
    """Return a file's name without what tools add to it, and its ending."""
    ending = _ENDING.search(name)
    stem = name[: ending.start()] if ending and ending.start() else name
    return _BEGINNING.sub("", stem) or stem, name[len(stem) :]


def extension(path: Path) -> str:
    """Return a file's extension in lower case, before any of compression."""
    return Path(re.sub(r"\.b?gz$", "", path.name.lower())).suffix


def stated_context(word: str) -> str:
    """Return the context that a word of a name, a sheet or `file_context` stands for."""
    return context_name(_MEANING.get(word.upper().removeprefix("M"), word))


def bare_name(path: Path) -> FileName:
    """Read a name without regard to other files."""
    stem, ending = split_name(path.name)
    words = [*_LONG_CONTEXT.findall(path.name), *_SHORT_CONTEXT.findall(ending)]
    folders = (_FOLDER.fullmatch(part) for part in path.parts[-2:-4:-1])
    word = words[-1] if words else next((found[1] or found[3] for found in folders if found), None)
    return FileName(path, stem, word and stated_context(word), stem, stem)


def read_names(paths: Sequence[Path], *, cells: Sequence[str] | None, one_context: bool) -> list[FileName]:
    """Read the names of the files of one call, each in the light of the others and of its first rows.

    The user may have stated each file's cell, or that all files hold `one_context`.
    """
    names = [_unless_contradicted(bare_name(path)) for path in paths]
    return _joined_reads(_joined_chromosomes(names if one_context else _paired_contexts(names, cells)))


def cell_names(names: Sequence[FileName]) -> list[str]:
    """Name cells after their files, and after as many folders as tell them apart."""
    identities = [(*name.folders, *filter(None, [name.cell])) or (name.path.name,) for name in names]
    called = {identity: identity[-1] for identity in identities}
    for depth in range(2, max(map(len, called)) + 2):
        uses = Counter(called.values())
        if len(uses) == len(called):
            break
        called |= {identity: "_".join(identity[-depth:]) for identity, name in called.items() if uses[name] > 1}
    return [called[identity] for identity in identities]


def _renamed(name: FileName, stem: str, context: str | None) -> FileName:
    return replace(name, stem=stem, cell=stem, reads=stem, context=context)


def _contradicts(name: FileName, context: str | None) -> bool:
    """Tell whether a file's first rows are labelled with another context. Labels do not show GpC."""
    if context in (None, "any", "GpC") or _UNLABELLED.search(name.path.name):
        return False
    return not all(overlap(found, context_pattern(str(context))) for found in name.head.context_patterns)


def _unless_contradicted(name: FileName) -> FileName:
    """Give a word back to the sample, as in ``patient_CH.allc.tsv``, where the rows show that it is no context."""
    if "_report" in name.path.name or not _contradicts(name, name.context):
        return name
    word = _ANY_CONTEXT.match(split_name(name.path.name)[1])
    return _renamed(name, name.stem + (word[0] if word else ""), None)


def _context_words(name: FileName) -> Iterator[tuple[str, str]]:
    """Yield each word of the stem that could be the file's context, the last first, and the stem without it."""
    for found in reversed(list(_ANY_CONTEXT.finditer(name.stem))):
        context = stated_context(found[1])
        if name.context in (None, context) and not _contradicts(name, context):
            yield found[1], (name.stem[: found.start()] + name.stem[found.end() :]).lstrip("._-")


def _cells_or_contexts(first: Path, second: Path) -> ValueError:
    return ValueError(
        f"{first} and {second} may be two cells, or two contexts of one. Say which in a sample sheet with the "
        "columns 'cell', 'path' and 'context'."
    )


def _initials(names: list[FileName]) -> set[str]:
    """Find the two-letter words that stand where a like name has no context: ``CH_A1`` beside ``JS_A1``."""
    places: dict[tuple[str, ...], dict[str, FileName]] = defaultdict(dict)
    for name in names:
        folders, text = name.folders, name.path.name
        for found in re.finditer(r"[^._-]+", text):
            places[*folders, text[: found.start()], text[found.end() :]][found[0]] = name
    initials: set[str] = set()
    for words in places.values():
        others = {word for word in words if not _ANY_CONTEXT.fullmatch(word)}
        doubtful = {word: name for word, name in words.items() if others and len(word) == 2 and word not in others}
        initials.update(doubtful)
        # Just before the extension the word counts even alone, so neither reading is the safe one.
        for first, second in combinations(doubtful.values(), 2):
            if first.stem == second.stem and 2 in map(len, others):
                raise _cells_or_contexts(first.path, second.path)
    return initials


def _paired_contexts(names: list[FileName], cells: Sequence[str] | None) -> list[FileName]:
    """Take a word anywhere in a name for the context, if some files differ in nothing but such a word."""
    initials = set() if cells else _initials(names)
    options = [[option for option in _context_words(name) if option[0] not in initials] for name in names]
    siblings: dict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    for at, (name, found) in enumerate(zip(names, options, strict=True)):
        for word, rest in found:
            siblings[(cells[at], rest) if cells else (*name.folders, rest)][word] = name.path
    pairs = [words for words in siblings.values() if len(set(map(str.upper, words))) > 1]
    # `line_cg` and `line_ch` could be initials, but hardly if the pattern repeats.
    if not cells and len(pairs) == 1 and all(len(word) == 2 and not word.isupper() for word in pairs[0]):
        first, second, *_ = pairs[0].values()
        raise _cells_or_contexts(first, second)
    proven = {word for words in pairs for word in words}
    paired = []
    for name, found in zip(names, options, strict=True):
        word, rest = next((option for option in found if option[0] in proven), ("", ""))
        paired.append(_renamed(name, rest, stated_context(word)) if word else name)
    return paired


def _chromosome_splits(name: FileName) -> list[tuple[str, str]]:
    """Return the ways to read a stem as a cell and a chromosome: Bismark's ``A.chrX``, or methylpy's ``allc_A_X``."""
    marks = r"\.chr|_" if name.path.name.startswith("allc_") else r"\.chr"
    return [(name.stem[: mark.start()], name.stem[mark.end() :]) for mark in re.finditer(marks, name.stem)][::-1]


def _own_split(name: FileName) -> tuple[str, str] | None:
    """Return the split whose chromosome is that of all the file's first rows."""
    held = name.head.chrom_keys
    return next((split for split in _chromosome_splits(name) if held == {chrom_key(split[1])}), None)


def _split_cells(names: list[FileName]) -> set[tuple[str, ...]]:
    """Find the cells, with their folders, that have a file per chromosome. ``allc_A_1`` can also be a whole cell."""
    chroms: dict[tuple[str, ...], set[str]] = defaultdict(set)
    numbered, with_empty = set(), set[tuple[str, ...]]()
    for name in names:
        if not (splits := _chromosome_splits(name)):
            continue
        if not name.head.chrom_keys:
            with_empty.update((*name.folders, cell) for cell, _ in splits)
        elif own := _own_split(name):
            chroms[*name.folders, own[0]].add(own[1])
        elif splits[0][1].isdigit():
            numbered.add((*name.folders, splits[0][0]))
    proven = {cell for cell, found in chroms.items() if len(found) > 1} - numbered
    # A cell with calls on one chromosome only proves nothing itself, and follows the others.
    return proven and proven | ((with_empty & chroms.keys()) - numbered)


def _joined_chromosomes(names: list[FileName]) -> list[FileName]:
    """Join the files of a cell's chromosomes, including those that have no rows."""
    split_cells = _split_cells(names)

    def joined(name: FileName) -> FileName:
        for cell, chrom in _chromosome_splits(name):
            if (*name.folders, cell) in split_cells and (not name.head.chrom_keys or _own_split(name) == (cell, chrom)):
                cell = split_name(cell)[0]  # Bismark's extractor puts the chromosome after a whole file name
                return replace(name, cell=cell, reads=cell, chrom=chrom)
        return name

    return list(map(joined, names)) if split_cells else names


def _libraries(parts: set[str]) -> dict[str, str]:
    """Give each of a folder's sets of reads the pattern of its library, with a star for the lane or mate."""
    fastqs = {part: _MARKS.sub("", part) for part in parts}
    marks: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for part, fastq in fastqs.items():
        if mate := _MATE.fullmatch(fastq):
            marks[mate.groups()].update(re.findall("[12]", part[len(fastq) :]) or [""])

    def numbers_mates(base: str) -> bool:
        """Tell whether ``A_1`` and ``A_2`` are shown to be mates by their marks. They can also be two cells."""
        first, second = marks[base, "1"], marks[base, "2"]
        agree = first <= {"", "1"} and second <= {"2"}
        return agree and bool((first and second) or ("1" in first and _LANE.search(f"{base}_R1")))

    def library(part: str, fastq: str) -> str:
        if (mate := _MATE.fullmatch(fastq)) and numbers_mates(mate[1]):
            fastq = f"{mate[1]}_R*"
        fastq = _LANE.sub(r"\1_L*", fastq)
        return f"{fastq}_val_*" if "_val_" in part and not fastq.endswith("*") else fastq

    found = {part: library(part, fastq) for part, fastq in fastqs.items()}
    rescued = {found[part] for part, fastq in fastqs.items() if part != fastq}
    # With `--basename A`, Bismark calls the pairs `A_pe` and the rest `A_unmapped_reads_1`.
    return found | {part: part[:-3] for part in parts if part.endswith("_pe") and part[:-3] in rescued}


def _joined_reads(names: list[FileName]) -> list[FileName]:
    """Join a library's lanes, and its pairs with the mates that were mapped singly."""
    keys = [(name.folders, _PROCESSING.sub("", name.cell)) for name in names]
    parts = defaultdict(set)
    for folders, part in keys:
        parts[folders].add(part)
    libraries = {folders: _libraries(found) for folders, found in parts.items()}
    sizes = Counter((folders, library) for folders, found in libraries.items() for library in found.values())

    def joined(name: FileName, folders: tuple[str, ...], part: str) -> FileName:
        library = libraries[folders][part]
        if sizes[folders, library] == 1:
            return name
        return replace(name, cell=re.sub(r"_(R|L|val_)\*$", "", library), reads=part, library=library)

    return [joined(name, *key) for name, key in zip(names, keys, strict=True)]
