"""What a classic client can ask for, in terms of native jobs."""

from shepherd.service.classic.answers import Classic
from shepherd.service.classic.buckets import Buckets
from shepherd.service.classic.starts import Start, Starts
from shepherd.service.classic.status import status_document

__all__ = ["Buckets", "Classic", "Start", "Starts", "status_document"]
