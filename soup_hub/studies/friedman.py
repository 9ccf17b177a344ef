"""The Friedman test of I methods over J blocks, with Nemenyi's critical difference."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import chi2, permutation_test, rankdata, studentized_range, tiecorrect

ALPHA = 0.05
PERMUTATIONS = 100_000  # all of them, where there are no more
SEED = 0


@dataclass(frozen=True)
class Friedman:
    mean_ranks: tuple[float, ...]  # by method; 1 is best, and ties are averaged
    statistic: float
    tie_corrected: float
    p_chi_square: float  # of `statistic`
    p_tie_corrected: float  # the chi-square p of `tie_corrected`
    p_permutation: float  # the one to trust when blocks are few
    critical_difference: float  # mean ranks further apart than this differ at the 0.05 level


def friedman(scores: ArrayLike) -> Friedman:
    """From (J, I) scores, where higher is better."""
    table = np.asarray(scores, dtype=np.float64)
    if table.ndim != 2 or table.shape[0] < 1 or table.shape[1] < 2 or np.isnan(table).any():
        raise ValueError("The Friedman test needs at least two methods, each with a score in every block.")
    blocks, methods = table.shape
    ranks = rankdata(-table, axis=1)
    centred = ranks - (methods + 1) / 2
    statistic = float(12 * blocks / (methods * (methods + 1)) * (centred.mean(axis=0) ** 2).sum())
    # SciPy's friedmanchisquare gives only the corrected statistic, and refuses two methods.
    spread = float(np.mean([tiecorrect(block) for block in ranks]))
    corrected = statistic / spread if spread else 0.0
    return Friedman(
        mean_ranks=tuple(ranks.mean(axis=0).tolist()),
        statistic=statistic,
        tie_corrected=corrected,
        p_chi_square=float(chi2.sf(statistic, methods - 1)),
        p_tie_corrected=float(chi2.sf(corrected, methods - 1)),
        p_permutation=_permutation_p(ranks),
        critical_difference=float(
            studentized_range.ppf(1 - ALPHA, methods, np.inf) * np.sqrt(methods * (methods + 1) / (12 * blocks))
        ),
    )


def _permutation_p(ranks: NDArray[np.float64]) -> float:
    """Shuffle within blocks. Ranks are multiples of a half, so sums of squares compare exactly."""

    def squared_sums(*blocks: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
        return (np.sum(blocks, axis=0) ** 2).sum(axis=axis)

    found = permutation_test(
        ranks,
        squared_sums,
        permutation_type="pairings",
        alternative="greater",
        n_resamples=PERMUTATIONS,
        batch=1_000,
        rng=SEED,
    )
    return float(found.pvalue)
