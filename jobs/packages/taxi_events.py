"""Distances for `taxi-guided.toml`, in rows and columns. They know nothing of the walls."""


def to_passenger(env, observation):
    row, column, passenger, _ = env.decode(observation)
    aboard = passenger == len(env.locs)
    return None if aboard else _distance((row, column), env.locs[passenger])


def to_destination(env, observation):
    row, column, passenger, destination = env.decode(observation)
    aboard = passenger == len(env.locs)
    return _distance((row, column), env.locs[destination]) if aboard else None


def _distance(here, there):
    return abs(here[0] - there[0]) + abs(here[1] - there[1])
