"""Read a request as a goal of steps, which a language model proposes."""
