"""Named sets of training defaults. Free of heavy imports, since `--help` shows them."""

from dataclasses import dataclass

SMALL_DATA = 1600  # training samples; the geometric mean of the two sizes at which rates were compared


@dataclass(frozen=True)
class Recipe:
    image_size: int | None  # None: the model's own
    batch_size: int
    lr: float  # for networks with BatchNorm
    lr_on_small_data: float  # few steps need longer ones
    lr_without_batchnorm: float  # transformers and ConvNeXts are usually fine-tuned at a lower rate
    weight_decay: float
    warmup_epochs: int
    cycles: int
    cycle_epochs: int
    randaugment_ops: int
    randaugment_magnitude: int
    dihedral: bool
    stain_jitter: float

    def rate(self, *, batchnorm: bool, training_samples: int) -> float:
        if not batchnorm:
            return self.lr_without_batchnorm
        return self.lr_on_small_data if training_samples < SMALL_DATA else self.lr


RECIPES = {
    "default": Recipe(
        image_size=None,
        batch_size=32,
        lr=1e-3,
        lr_on_small_data=3e-3,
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
        lr_on_small_data=2e-4,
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
