"""The default brew of one of our runs against greedy soup as it is usually written."""

import logging
import time

import timm
from safetensors.torch import load_file

from benchmarks import bench
from soup_hub import brew


def greedy(folders, validation):
    """Score every snapshot, then make one pass for each candidate. The model and the loader are built once."""
    model = timm.create_model(f"local-dir:{folders[0]}")
    loader = bench.timm_loader(model, validation)

    def accuracy(state):
        model.load_state_dict(state)
        predicted, labels = bench.timm_validate(model, loader)
        return (predicted == labels).mean()

    scores = {folder: accuracy(load_file(folder / "model.safetensors")) for folder in folders}
    first, *rest = sorted(folders, key=scores.get, reverse=True)
    soup, best, size = load_file(first / "model.safetensors"), scores[first], 1
    for folder in rest:
        state = load_file(folder / "model.safetensors")
        candidate = {key: (soup[key] * size + state[key]) / (size + 1) for key in soup}
        if (score := accuracy(candidate)) >= best:
            soup, best, size = candidate, score, size + 1
    return soup


class Stopwatch(logging.Handler):
    """Notes when `brew` reports its fused weights."""

    def emit(self, record):
        if record.getMessage().startswith("Fused"):
            self.fused = time.perf_counter()


def main():
    paths = bench.arguments(__doc__)
    data = bench.split_folders(paths.tiles, paths.work)
    run, folders = bench.snapshots(data, paths.work)
    stopwatch, seconds = Stopwatch(), {}
    logging.getLogger("soup_hub").addHandler(stopwatch)
    logging.getLogger("soup_hub").setLevel(logging.INFO)
    with bench.timed(seconds, "brew, with test figures and card"):
        began = time.perf_counter()
        soup = brew(run, data, paths.work / "soup")
    fused = stopwatch.fused - began
    whole, _ = bench.command("brew", run, "--dataset", data, "--output", paths.work / "soup")
    with bench.timed(seconds, "greedy"):
        greedy(folders, data / "validation")
    print(f"To the fused weights ({len(soup.record.chosen)} chosen): {fused:.1f} s, {seconds['greedy'] / fused:.1f}x")
    print(f"The whole command, imports included: {whole:.1f} s, {seconds['greedy'] / whole:.1f}x")


if __name__ == "__main__":
    main()
