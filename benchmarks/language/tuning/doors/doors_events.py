def red_open(env):
    return int(env.red_door.is_open)


def blue_open(env):
    return int(env.blue_door.is_open)


def position(env):
    return tuple(map(int, env.agent_pos))


def bumped(env, action):
    """Whether it faces a wall from where it stood a step ago."""
    last, env.last_position = getattr(env, "last_position", None), position(env)
    ahead = env.grid.get(*env.front_pos)
    return last == env.last_position and ahead is not None and ahead.type == "wall"
