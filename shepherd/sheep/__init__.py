"""Everything between a queued job and a running model. `flock.py` puts the parts together."""
