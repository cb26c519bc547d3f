"""Feature: hyperparameter search by TPE and successive halving."""
