"""Score 30 unseen ingredients in float32: timm's validation loop against soup_hub."""

import shutil

import numpy as np
import timm
import torch

from benchmarks import bench
from soup_hub.brewing.gathering import gather
from soup_hub.brewing.scores import score
from soup_hub.cli.memory import keep_freed_memory
from soup_hub.data.open_data import read_cohort
from soup_hub.options.brewing import BrewOptions
from soup_hub.scoring.evaluator import Evaluator

ROUNDS = 3  # the gap to the bare passes is no larger than the noise of one round


def timm_loop(folders, validation, memory_format):
    predictions = []
    for folder in folders:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True)
        loader = bench.timm_loader(model, validation)
        predicted, _ = bench.timm_validate(model, loader, memory_format)
        predictions.append(predicted[np.argsort(loader.dataset.filenames(basename=True))])
    return np.stack(predictions)


def ours_and_bare(folders, data):
    """The seconds of each, our logits, and the samples."""
    seconds = {}
    with bench.timed(seconds, "soup_hub"):
        gathered = gather(BrewOptions(folders))
        cohort = read_cohort(data)
        validation = cohort.split("validation")
        evaluator = Evaluator(gathered.ingredients[0].config, validation, cohort)
        logits = score(gathered, evaluator).logits()

    # The floor: the same folded network on batches that are ready in memory, with nothing to read or decode.
    scorer = evaluator.scorer
    model = scorer.folded(gathered.ingredients[0].read())
    batches = [
        scorer.place(batch) for batch in evaluator.inputs.samples(range(len(validation))).split(scorer.batch_size)
    ]
    with bench.timed(seconds, "bare forward passes"), torch.inference_mode():
        for batch in batches * len(folders):
            model(batch)
    return seconds, logits, validation


def main():
    paths = bench.arguments(__doc__)
    keep_freed_memory()  # as the command does; the baselines get it too
    data = bench.split_folders(paths.tiles, paths.work)
    # Copies outside their run, so that no logits are stored with them.
    unseen = [
        shutil.copytree(folder, paths.work / "unseen" / folder.name, dirs_exist_ok=True)
        for folder in bench.snapshots(data, paths.work)[1]
    ]
    seconds = {}
    with bench.timed(seconds, "timm"):
        expected = timm_loop(unseen, data / "validation", torch.contiguous_format)
    with bench.timed(seconds, "timm, channels-last"):
        timm_loop(unseen, data / "validation", torch.channels_last)
    rounds = [ours_and_bare(unseen, data) for _ in range(ROUNDS)]
    seconds |= {name: np.median([each[0][name] for each in rounds]) for name in rounds[0][0]}
    _, logits, validation = rounds[0]
    order = np.argsort([name.rpartition("/")[2] for name in validation.names])
    print(f"Same predictions: {(logits.argmax(-1)[:, order] == expected).sum()} of {expected.size}")
    for name in ("timm", "timm, channels-last"):
        print(f"Against {name}: {seconds[name] / seconds['soup_hub']:.2f}x")
    print(f"Over bare forward passes: {seconds['soup_hub'] / seconds['bare forward passes'] - 1:+.1%}")


if __name__ == "__main__":
    main()
