"""An image's manifest, or an index of several platforms' manifests, and what it refers to."""

import hashlib
import re
from dataclasses import dataclass
from typing import Self

from shepherd.errors import BrokenVersion
from shepherd.images.registry_client import Reply

_DIGEST = re.compile("sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")


@dataclass(frozen=True)
class Manifest:
    digest: str
    media_type: str
    body: bytes
    blobs: dict[str, int]
    """Sizes, by digest. Layers that are to be fetched from a URL of their own are left out."""
    children: list[str]

    @classmethod
    def parse(cls, digest: str, reply: Reply) -> Self:
        try:
            algorithm, _, expected = _checked(digest).partition(":")
            document = reply.json()
            if document.get("schemaVersion") != 2:
                raise ValueError("it is not of schema version 2")
            if hashlib.new(algorithm, reply.body).hexdigest() != expected:
                raise ValueError("its content does not match that digest")
            parts = [] if "manifests" in document else [document["config"], *document["layers"]]
            return cls(
                digest,
                document.get("mediaType") or reply.headers["Content-Type"],
                reply.body,
                {_checked(part["digest"]): int(part["size"]) for part in parts if not part.get("urls")},
                [_checked(child["digest"]) for child in document.get("manifests", ())],
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            why = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise BrokenVersion(f"The manifest {digest} cannot be copied: {why}. Push it again.") from None


def _checked(digest: str) -> str:
    """It goes into URLs."""
    if not _DIGEST.fullmatch(digest):
        raise ValueError(f"{digest!r:.100} is no digest")
    return digest
