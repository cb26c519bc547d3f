"""Read a request as subgoals over a domain's own objects, actions and facts."""
