"""One training step of densenet121_3d on volumes of 121 x 145 x 121, with its time and peak memory."""

import resource
import time

import timm
import torch

import soup_hub.volumes  # noqa: F401

BATCH = 2


def main():
    model = timm.create_model("densenet121_3d", num_classes=2)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    volumes, labels = torch.randn(BATCH, 1, 121, 145, 121), torch.arange(BATCH) % 2
    for step in (1, 2):
        began = time.perf_counter()
        torch.nn.functional.cross_entropy(model(volumes), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"Step {step} on {BATCH} volumes: {time.perf_counter() - began:.1f} s")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
