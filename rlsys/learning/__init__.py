"""REINFORCE, Pegasus search, the learner and the training loop."""
