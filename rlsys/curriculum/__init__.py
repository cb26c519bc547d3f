"""Feature: `env.curriculum`, a function that chooses the options of training episodes."""
