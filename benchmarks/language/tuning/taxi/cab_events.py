def aboard(env, observation):
    return int(list(env.decode(observation))[2] == 4)


def blocked(env, observation, action):
    """Whether a move left the state as it was."""
    last, env.last_state = getattr(env, "last_state", None), int(observation)
    return action is not None and action < 4 and last == env.last_state
