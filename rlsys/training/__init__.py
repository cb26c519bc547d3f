"""From a job to a trainer, its executor and its workers."""
