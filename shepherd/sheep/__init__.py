"""Dispatch, one sheep's life, staging, the link to a runner, and the launchers."""
