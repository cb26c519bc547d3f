import math


def speed(observation):
    return abs(float(observation[1]))


def height(observation):
    return math.sin(3 * observation[0])


def at_wall(observation):
    return bool(observation[0] <= -1.199)


def at_flag(observation):
    return bool(observation[0] >= 0.5)
