def forward(env):
    return env.hull.linearVelocity.x > 0.2


def backward(env):
    return env.hull.linearVelocity.x < -0.2


def still(env):
    return env.hull.linearVelocity.length < 0.2


def airborne(observation):
    return not (observation[8] or observation[13])


def low(env):
    return env.hull.position.y < 4.8


def tilted(observation):
    return bool(abs(observation[0]) > 0.5)
