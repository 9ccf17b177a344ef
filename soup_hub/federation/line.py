"""For a measurement: the straight line from a soup's outputs to the truth, fitted to the sites' sums.

Within one site's narrow range, a cautious model does best. A mean of such models is too flat for all ranges together.
"""

from dataclasses import dataclass

import numpy as np

from soup_hub.federation.exchange import Messages
from soup_hub.federation.head import total
from soup_hub.federation.messages import Moments
from soup_hub.metrics.intervals import Values
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys, rescaled_head
from soup_hub.store.config import ModelConfig

_NOISE = 1e-12  # a variance below this share of the mean square is only rounding


@dataclass(frozen=True)
class Line:
    slope: float = 1
    offset: float = 0

    def refitted(self, state: State, config: ModelConfig) -> State:
        """The tensors of a head that follows the line."""
        return rescaled_head({key: state[key] for key in head_keys(config)}, config, self.slope, self.offset)


def moments_of(outputs: Values, truth: Values) -> Moments:
    """`outputs` are (models, N)."""
    sums = np.stack([outputs, outputs**2, outputs * truth], axis=1).sum(axis=2)
    return Moments(samples=len(truth), truth=truth.sum(), outputs=sums.tolist())


def lines_of(messages: Messages[Moments], models: int) -> list[Line]:
    """By least squares, for each model."""
    for message in messages.values():
        sent = message.content
        message.require(len(sent.outputs) == models, "its sums do not fit the soups.")
        fits = all(plain * plain <= 1.001 * sent.samples * squares for plain, squares, _ in sent.outputs)
        message.require(fits, "its sums contradict each other.")
    found = [message.content for message in messages.values()]
    count = max(1, sum(each.samples for each in found))
    truth, lines = float(total([each.truth for each in found])) / count, []
    for mean, square, product in (total([each.outputs for each in found]) / count).tolist():
        if (variance := square - mean * mean) > _NOISE * square:
            slope = (product - mean * truth) / variance
            lines.append(Line(slope, truth - slope * mean))
        else:
            lines.append(Line())
    return lines
