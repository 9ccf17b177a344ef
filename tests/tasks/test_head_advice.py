from types import SimpleNamespace

import numpy as np
import pytest

from soup_hub import SoupError
from soup_hub.training.trials import Trials


@pytest.mark.parametrize(("volumes", "flag"), [(False, "--warp 1"), (True, "--freeze-backbone")])
def test_a_head_that_is_not_linear_names_the_flag_that_turns_off_cached_features(volumes, flag):
    trials = SimpleNamespace(
        job=SimpleNamespace(config=SimpleNamespace(architecture="odd"), train=SimpleNamespace(volumes=volumes)),
        _settings=SimpleNamespace(probe=False, cached_features=True),
        scorer=SimpleNamespace(logits=lambda *_: np.ones((4, 2))),
        _through_head=lambda _: np.zeros((4, 2)),
        validation=range(4),
        base={},
    )
    with pytest.raises(SoupError, match=f"--no-probe.*{flag}"):
        Trials._check_head(trials)
