"""The mean of all ingredients. On one run's snapshots this is SWA."""

from soup_hub.methods.pool import Pool
from soup_hub.methods.ranking import eligible
from soup_hub.models.averaging import Blend


def propose(pool: Pool) -> list[Blend]:
    return [Blend.uniform(eligible(pool))]
