"""Jobs on their way into the awake runner and out of it. `turn.py` is where they meet."""
