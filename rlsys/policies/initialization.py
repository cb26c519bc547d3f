"""A network's first weights."""

import numpy as np

from rlsys.job.policy import PolicyConfig
from rlsys.policies.network import Network, unflatten

#: The orthogonal gains of hidden layers, and of the last layer by the network's role.
_HIDDEN_GAIN, _LAST_GAINS = 2**0.5, {"actor": 0.01, "critic": 1.0}


def first_weights(
    network: Network, config: PolicyConfig, generator: np.random.Generator, role: str = "actor"
) -> np.ndarray:
    if not is_orthogonal(config):
        return network.initial(generator)
    weights = np.zeros(network.size, np.float32)
    layers = [part for part in unflatten(weights, network.shapes).values() if part.ndim > 1]
    for layer in layers:
        gain = _LAST_GAINS[role] if layer is layers[-1] else _HIDDEN_GAIN
        layer.flat = gain * orthogonal(len(layer), layer[0].size, generator)
    return weights


def is_orthogonal(config: PolicyConfig) -> bool:
    return config.initialization == "orthogonal" and config.body in ("linear", "mlp", "cnn")


def orthogonal(rows: int, columns: int, generator: np.random.Generator) -> np.ndarray:
    """Draw a matrix with orthonormal rows or columns, uniformly (Saxe et al., 2014)."""
    q, r = np.linalg.qr(generator.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(r.diagonal())
    return q if rows >= columns else q.T
