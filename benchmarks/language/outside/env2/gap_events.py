def _distance(env, place):
    return int(abs(env.agent_pos[0] - place[0]) + abs(env.agent_pos[1] - place[1]))


def to_gap(env):
    return None if beyond(env) else _distance(env, env.gap_pos)


def beyond(env):
    return int(env.agent_pos[0] > env.gap_pos[0])


def to_goal(env):
    return _distance(env, env.goal_pos)


def in_lava(env):
    cell = env.grid.get(*env.agent_pos)
    return cell is not None and cell.type == "lava"
