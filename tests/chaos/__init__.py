"""A seeded storm of jobs and faults against real processes, and a checker of what the callers were told.

The seed fixes the jobs and the faults. It cannot fix how they interleave.
"""
