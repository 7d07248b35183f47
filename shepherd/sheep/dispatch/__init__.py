"""Which sheep should hold which version: what the scheduler is told, and what is done with its plan."""
