"""`shepherd submit --each`: one job for every file, with results in a folder that remembers the run."""

from shepherd.cli.each.run import run_each

__all__ = ["run_each"]
