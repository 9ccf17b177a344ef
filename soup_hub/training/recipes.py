"""Named sets of training defaults. Free of heavy imports, since `--help` shows them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    image_size: int | None  # None: the model's own
    batch_size: int
    lr: float  # for networks with BatchNorm
    lr_without_batchnorm: float  # transformers and ConvNeXts forget their pretraining at the rate above
    weight_decay: float
    warmup_epochs: int
    cycles: int
    cycle_epochs: int
    randaugment_ops: int
    randaugment_magnitude: int
    dihedral: bool
    stain_jitter: float


RECIPES = {
    "default": Recipe(
        image_size=None,
        batch_size=32,
        lr=3e-3,
        lr_without_batchnorm=2e-4,
        weight_decay=0.01,
        warmup_epochs=8,
        cycles=8,
        cycle_epochs=2,
        randaugment_ops=1,
        randaugment_magnitude=3,
        dihedral=True,
        stain_jitter=0.0,
    ),
    "paper": Recipe(
        image_size=224,
        batch_size=16,
        lr=2e-4,
        lr_without_batchnorm=2e-4,
        weight_decay=0.01,
        warmup_epochs=0,
        cycles=30,
        cycle_epochs=3,
        randaugment_ops=2,
        randaugment_magnitude=9,
        dihedral=False,
        stain_jitter=0.0,
    ),
}
