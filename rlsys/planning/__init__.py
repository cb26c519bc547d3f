"""From a task in English to admissible steps (Huang, Abbeel, Pathak and Mordatch, 2022)."""
