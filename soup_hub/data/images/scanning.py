"""Decoding many samples in threads, with every fault collected under its file's name."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

from joblib import cpu_count

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError, Unreadable
from soup_hub.progress import bar

T = TypeVar("T")

_THREADS = min(8, cpu_count())
_WINDOW = 256  # samples between progress updates, and before Ctrl-C takes effect


def scan(
    cohort: Cohort,
    rows: Sequence[int],
    decode: Callable[[bytes], T],
    keep: Callable[[int, T], None],
    title: str | None = None,
) -> dict[int, str]:
    """Pass each row's decoded content to `keep`. Returns why the other rows failed."""

    def work(chunk: Sequence[int]) -> list[tuple[int, str]]:
        faults = []
        for row in chunk:
            try:
                decoded = decode(cohort.read(row))
            except SoupError as error:
                faults.append((row, str(error)))
            except Exception as error:  # each codec has its own exceptions for damaged input
                faults.append((row, f"it cannot be decoded ({str(error) or type(error).__name__})"))
            else:
                keep(row, decoded)
        return faults

    found: dict[int, str] = {}
    progress = bar(total=len(rows), desc=title, unit="sample", shown=bool(title))
    with progress, ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(rows), _WINDOW):
            window = rows[start : start + _WINDOW]
            found.update(chain.from_iterable(pool.map(work, [window[i::_THREADS] for i in range(_THREADS)])))
            progress.update(len(window))
    return found


def decode_all(cohort: Cohort, rows: Sequence[int], decode: Callable[[bytes], T], title: str | None = None) -> list[T]:
    """What `decode` makes of each row. One error names all that fail."""
    found: dict[int, T] = {}
    raise_faults(cohort, scan(cohort, rows, decode, found.__setitem__, title))
    return [found[row] for row in rows]


def names_by_note(cohort: Cohort, notes: Iterable[tuple[int, list[str]]]) -> dict[str, list[str]]:
    """From each row's notes to each note's samples, both sorted."""
    names: dict[str, list[str]] = {}
    for note, name in sorted((note, str(cohort.names[row])) for row, each in notes for note in each):
        names.setdefault(note, []).append(name)
    return names


def raise_faults(cohort: Cohort, faults: dict[int, str]) -> None:
    if faults:
        lines = sorted(f"  {cohort.names[row]}: {cause}" for row, cause in faults.items())
        heading = f"{len(faults)} of {len(cohort)} samples cannot be used. Repair or remove them:"
        raise Unreadable("\n".join([heading, *lines]), {str(cohort.names[row]): faults[row] for row in faults})
