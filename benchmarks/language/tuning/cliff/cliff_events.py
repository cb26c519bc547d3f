def row(observation):
    return int(observation) // 12


def on_edge(observation):
    return 25 <= int(observation) <= 34
