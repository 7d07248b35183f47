"""Which versions exist, and what a name resolves to."""

from shepherd.catalog.catalog import Catalog, natural_order

__all__ = ["Catalog", "natural_order"]
