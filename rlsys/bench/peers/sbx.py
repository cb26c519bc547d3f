"""SBX: Stable-Baselines3's PPO, with its networks in JAX."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import sbx

from rlsys.bench.peers.sb3 import SB3
from rlsys.bench.peers.settings import Settings
from rlsys.job.schema import Job
from rlsys.policies.encoders import CONVOLUTIONS


class SBX(SB3):
    algorithm = sbx.PPO
    # The first update changes the types in its state, so playing is compiled twice.
    warm_up = 2

    def __init__(self, job: Job, settings: Settings, cores: int) -> None:
        super().__init__(job, settings, cores)
        del self.choices["threads"]  # JAX always takes every core.

    def network(self) -> dict[str, Any]:
        own = {"activation_fn": nn.relu if self.settings.relu or self.view.images else nn.tanh}
        return own | ({"features_extractor_class": NatureCNN} if self.view.images else {})


class NatureCNN(nn.Module):
    """Our convolutions, under the name by which SBX shares layers between policy and critic."""

    width: int
    activation: Callable[[Any], Any]

    @nn.compact
    def __call__(self, images: Any) -> Any:
        values = images.transpose(0, 2, 3, 1) / 255
        for channels, kernel, stride in CONVOLUTIONS:
            values = self.activation(nn.Conv(channels, (kernel, kernel), stride, "VALID")(values))
        return self.activation(nn.Dense(self.width)(values.reshape(len(values), -1)))
