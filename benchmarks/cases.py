"""What the benchmarks of quality share: their flags, their stored results and their paired intervals.

Each result is stored when it is done, so a script resumes, and several copies of it can share the work.
"""

import argparse
import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from soup_hub.cli.memory import keep_freed_memory

DRAWS, FIRST_TUNING_SEED = 2000, 100


def parser(description, folders, options="keywords for soup_hub.train"):
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("root", type=Path, help=f"holds {', '.join(dict.fromkeys(folders))}")
    flags.add_argument("work", type=Path, help="where the results are stored; take a new one after any change")
    flags.add_argument("--seeds", type=int, default=3, help="each draws other samples")
    flags.add_argument("--tuning", action="store_true", help="with other seeds, and without the test patients")
    flags.add_argument("--only", default="", help="run only the cases whose names match this regular expression")
    flags.add_argument("--options", type=json.loads, default={}, help=f"{options}, as one JSON object")
    return flags


def seeds(given):
    return [number + FIRST_TUNING_SEED * given.tuning for number in range(given.seeds)]


def is_tuning(seed):
    return seed >= FIRST_TUNING_SEED


def with_options(name, given):
    return " ".join([name, *(f"{key}={value}".replace(" ", "") for key, value in given.options.items())])


def results(given, measures, stored=None):
    """Call those `measures` that have no result yet, in `work` or in the `stored` file. Keys are (*names, seed)."""
    keep_freed_memory()  # as the command does; the alternatives gain as much
    given.work.mkdir(parents=True, exist_ok=True)
    found = json.loads(stored.read_text()) if stored and stored.exists() else {}
    for (*names, seed), measure in measures.items():
        file = given.work / f"{', '.join(names)}, seed {seed}.json"
        if re.search(given.only, file.name) and file.stem not in found:
            with suppress(Timeout), FileLock(f"{file}.lock", timeout=0):
                if not file.exists():
                    file.write_text(json.dumps(measure()))
                    print(file.stem, flush=True)
    found |= {file.stem: json.loads(file.read_text()) for file in given.work.glob("*.json")}
    keyed = {(*name.split(", ")[:-1], int(name.split()[-1])): case for name, case in found.items()}
    return {key: keyed[key] for key in sorted(keyed) if is_tuning(key[-1]) == given.tuning}


def listed(folder, label, unit):
    """A data set's table, with absolute paths, its `label` and `unit` under those names, and an empty split."""
    table = pd.read_csv(folder / "metadata.csv", dtype=str)
    files = [str((folder / file).resolve()) for file in table.file_name]
    ours = pd.DataFrame({"file_name": files, "label": table[label], "unit": table[unit], "split": ""})
    return ours.join(table.filter(["site"]))


def shuffled(table, seed):
    return table.set_index("unit").loc[np.random.default_rng(seed).permutation(table.unit.unique())].reset_index()


def lots(table, count):
    """For each row, a number below `count` that follows from its unit alone. Some numbers are set aside for testing."""
    return np.array([int(hashlib.sha256(each.encode()).hexdigest(), 16) % count for each in table.unit])


def resampled_units(table, random):
    """(1 + DRAWS, N) weights of the test samples: as they are, and then with their units drawn again."""
    unit = pd.factorize(table[table.split == "test"].unit)[0]
    count = unit.max() + 1
    return np.vstack([np.ones(count), random.multinomial(count, np.ones(count) / count, DRAWS)])[:, unit]


def balanced_accuracies(case, weights=None):
    """(draws,) in %, from (draws, N) weights of the test samples. A class that a draw lacks is left out."""
    labels, predicted = (np.array(list(case[name]), dtype=int) for name in ("labels", "predicted"))
    members, weights = labels[:, None] == np.unique(labels), np.ones((1, len(labels))) if weights is None else weights
    with np.errstate(invalid="ignore"):
        return 100 * np.nanmean((weights * (labels == predicted)) @ members / (weights @ members), axis=1)


def over_seeds(gains, random):
    """From (seeds, 1 + draws): their mean, and then for each draw the mean of seeds that are drawn again."""
    picks = random.integers(len(gains), size=np.shape(gains))
    picks[:, 0] = range(len(gains))
    return np.take_along_axis(np.array(gains), picks, axis=0).mean(axis=0)


def paired_gains(ours, theirs, table_of):
    """By data set, in balanced accuracy, over the seeds that both have. Cases are by data set and seed."""
    random, by_data = np.random.default_rng(0), {}
    for data, seed in sorted(ours.keys() & theirs.keys()):
        weights = resampled_units(table_of(data, seed), random)
        first, second = (balanced_accuracies(each[data, seed], weights) for each in (ours, theirs))
        by_data.setdefault(data, []).append(first - second)
    return {data: over_seeds(gains, random) for data, gains in by_data.items()}


def with_interval(gain, digits=1):
    figures = (f"{each:+.{digits}f}" for each in (gain[0], *np.percentile(gain[1:], (2.5, 97.5))))
    return "{} ({} to {})".format(*figures)
