"""A run on the host: its plan, the compiled learner, and the loop around it."""
