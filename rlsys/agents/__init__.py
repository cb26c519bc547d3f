"""Games of several agents: a policy for each, fixed players, a central critic and self-play."""
