"""Functions that demonstrate."""

import numpy as np


def balance(observation):
    return int(observation[2] + 0.5 * observation[3] + 0.05 * observation[1] > 0)


def follow(observation):
    bit = observation["bit"]
    return bit - 1, np.float32([0.4 + 0.2 * bit])
