"""The ensemble curve at the size of its paper: 90 models, 133 samples, nine sizes and 100,000 subsets of each."""

import time
import tracemalloc

import numpy as np

from soup_hub.studies.subsets import ensemble_curve


def main():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=133)
    positive = 1 / (1 + np.exp(-(labels - 0.5 + random.normal(size=(90, 133)))))
    tracemalloc.start()
    began = time.perf_counter()
    ensemble_curve(np.stack([1 - positive, positive], axis=-1), labels)
    print(f"{time.perf_counter() - began:.1f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB allocated at most")


if __name__ == "__main__":
    main()
