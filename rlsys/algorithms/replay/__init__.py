"""The replay buffer, its storage, and hindsight relabelling."""
