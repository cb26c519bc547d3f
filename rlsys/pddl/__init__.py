"""Classical planning: PDDL files, grounding and search. It knows no English."""
