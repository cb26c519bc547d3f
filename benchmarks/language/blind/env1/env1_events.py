def under_water(observation):
    return bool(observation[97] > 13)
