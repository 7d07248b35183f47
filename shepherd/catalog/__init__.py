"""Which versions exist, and what a name resolves to."""

from shepherd.catalog.catalog import Catalog

__all__ = ["Catalog"]
