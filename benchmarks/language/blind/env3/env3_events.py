def bust(observation):
    return bool(observation[0] > 21)


def aces(env):
    return env.player.count(1)
