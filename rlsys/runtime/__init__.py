"""What the commands share: from a job and its players to workers at work, and the replay."""
