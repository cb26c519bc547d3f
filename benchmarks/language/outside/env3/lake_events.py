def row(env, observation):
    return int(observation) // env.ncol


def column(env, observation):
    return int(observation) % env.ncol


def in_hole(env, observation):
    return bool(env.desc.flat[int(observation)] == b"H")
