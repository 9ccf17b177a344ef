"""The cyclical rate, as a PyTorch scheduler."""

import torch
from torch.optim.lr_scheduler import LRScheduler

from soup_hub.errors import SoupError
from soup_hub.training.schedules import cyclic_rate


class CyclicalLR(LRScheduler):
    """Each group's rate falls from its own to `min_lr`, or to a hundredth, and then starts again.

    Call `step()` after each step of the optimiser, and take a snapshot after every `cycle_steps` of them. Those are
    counted from the end of the `warmup_steps`, over which the rate rises.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, cycle_steps: int, *, warmup_steps: int = 0, min_lr: float | None = None
    ) -> None:
        if cycle_steps < 2 or warmup_steps < 0:
            raise SoupError("A cycle takes two steps or more, such as 2 * len(loader), and a warm-up none or more.")
        self.cycle_steps, self.warmup_steps, self.min_lr = cycle_steps, warmup_steps, min_lr
        super().__init__(optimizer)

    @property
    def ends_cycle(self) -> bool:
        """Whether the step that was just taken had the lowest rate."""
        taken = self.last_epoch - self.warmup_steps
        return taken > 0 and taken % self.cycle_steps == 0

    def get_lr(self) -> list[float | torch.Tensor]:
        step, peaks = self.last_epoch + 1, [float(each) for each in self.base_lrs]
        if step <= self.warmup_steps:
            return [peak * step / self.warmup_steps for peak in peaks]
        lows = [peak / 100 if self.min_lr is None else min(peak, self.min_lr) for peak in peaks]
        return [
            cyclic_rate(step - self.warmup_steps, self.cycle_steps, *pair) for pair in zip(peaks, lows, strict=True)
        ]
