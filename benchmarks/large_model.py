"""The peak memory of three training steps of a ViT-L at 224 px, with and without LoRA and gradient checkpointing.

The weights are random. On a CPU it counts the tensors that a GPU would hold: the trained model, all that the steps
allocate, and the copy that scores the snapshots. It needs about 18 GB of memory.
"""

import argparse
import tempfile
import time
import weakref
from pathlib import Path

import timm
import torch
from timm.models._hub import save_for_hf
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from soup_hub.options.training import TrainOptions
from soup_hub.processes import join
from soup_hub.training.running import prepare_runs
from soup_hub.training.schedules import Stage
from soup_hub.training.snapshots import new_trainer
from soup_hub.training.trials import Trials
from tests.digits import write_digits

MODEL, STEPS, BATCH = "vit_large_patch16_224", 3, 32


class TensorPeak(TorchDispatchMode):
    """Of the storages that operations make."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        given = {each.untyped_storage().data_ptr() for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)}
        for storage in (each.untyped_storage() for each in tree_leaves(result) if torch.is_tensor(each)):
            if (place := storage.data_ptr()) not in given and place not in self.live:
                self.live[place] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, place, None)
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder")
    parser.add_argument("--lora", type=int)
    parser.add_argument("--grad-checkpointing", action="store_true")
    flags = vars(parser.parse_args())
    with tempfile.TemporaryDirectory(dir=flags.pop("work")) as scratch:
        work = Path(scratch)
        for split, skip, samples in (("train", 0, STEPS * BATCH), ("val", 100, 12)):
            write_digits(work / "data" / split, samples=samples, names="01", skip=skip)
        save_for_hf(timm.create_model(MODEL, num_classes=0), work / "base", safe_serialization=True)
        settings = {"image_size": 224, "batch_size": BATCH, "lr": 1e-4, "depth": "full", "freeze_blocks": 0}
        (job,) = prepare_runs(TrainOptions(work / "base", work / "data", work / "run", **settings, **flags))
        trainer = new_trainer(accelerator := join(), job, Trials(job), 0)
        trainer.restore(job.initial_state(0), None)
        weights, began = (work / "base/model.safetensors").stat().st_size, time.process_time()
        with TensorPeak() as tensors:
            trainer.run(Stage("start", None, "", 0, 1e-4, 0, range(1)))
        on_gpu = accelerator.device.type == "cuda"
        peak = weights + (torch.cuda.max_memory_allocated() if on_gpu else weights + tensors.peak)
        print(flags, f"{peak / 1e9:.1f} GB on {accelerator.device.type}, {time.process_time() - began:.0f} s")


if __name__ == "__main__":
    main()
