"""Playing shards."""
