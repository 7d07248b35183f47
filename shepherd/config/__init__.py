"""The config file, as typed settings."""

from shepherd.config.loading import load_settings

__all__ = ["load_settings"]
