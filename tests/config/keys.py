"""Every key of a native config."""

from shepherd.config import schema

_SECTIONS = [each for each in schema.Schema.__subclasses__() if each.__module__ == schema.__name__]
KEYS = sorted({key for section in _SECTIONS for key in section._schema.fields})
