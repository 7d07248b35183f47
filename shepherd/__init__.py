"""Shepherd, a model-serving pool manager. This file imports nothing: it is copied along with the runner."""

__version__ = "0.1.0"
