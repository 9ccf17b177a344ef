"""The default brew of one of our runs against greedy soup as it is usually written."""

import timm
from safetensors.torch import load_file

from benchmarks import bench
from soup_hub.cli.memory import keep_freed_memory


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


def main():
    paths = bench.arguments(__doc__)
    data = bench.split_folders(paths.tiles, paths.work)
    run, folders = bench.snapshots(data, paths.work)
    keep_freed_memory()  # as the command does
    whole, _ = bench.command("brew", run, "--dataset", data, "--output", paths.work / "soup")
    began = bench.processor_seconds()
    state = greedy(folders, data / "validation")
    spent = bench.processor_seconds() - began
    print(f"Greedy, to the weights: {spent:.1f} s. The whole brew: {whole:.1f} s, {spent / whole:.1f}x")
    model = timm.create_model(f"local-dir:{paths.work / 'soup'}", pretrained=True)
    for name, weights in (("brew", model.state_dict()), ("greedy", state)):
        model.load_state_dict(weights)
        predicted, labels = bench.timm_validate(model, bench.timm_loader(model, data / "test"))
        print(f"{name}: {(predicted == labels).mean():.1%} on test")


if __name__ == "__main__":
    main()
