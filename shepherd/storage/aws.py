"""`storage.credentials: aws`: keys from wherever Amazon's own tools find them, renewed before they expire."""

import configparser
import os
import re
import threading
import time
from datetime import UTC, datetime, timedelta
from xml.etree.ElementTree import ParseError

from minio.credentials.credentials import Credentials
from minio.credentials.providers import AWSConfigProvider, EnvAWSProvider, IamAwsProvider, Provider
from urllib3 import PoolManager, Retry
from urllib3.exceptions import HTTPError

from shepherd.storage.s3_pool import Pool

TO_ANSWER = 3.0
LOOK_EVERY = 30.0
"""Keys in a file do not say when they expire, and another program replaces them."""
PAUSE_AFTER_FAILURE = 1.0
MARGIN = timedelta(minutes=4)
"""An instance has its next keys five minutes before the old ones expire."""


class NoCredentials(Exception):
    """Says what each source answered."""


class AwsCredentials(Provider):
    """minio's own chain would not say why it failed, nor read a file again, nor renew until the last 10 s."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keys: Credentials | None = None
        self._trouble = ""
        self._looked_at = float("-inf")

    def retrieve(self) -> Credentials:
        with self._lock:
            if time.monotonic() - self._looked_at >= (LOOK_EVERY if self._usable() else PAUSE_AFTER_FAILURE):
                if not _lasts(self._keys):
                    self._look()
                self._looked_at = time.monotonic()
            if keys := self._usable():
                return keys
            raise NoCredentials(self._trouble or "they have expired")

    def _usable(self) -> Credentials | None:
        return self._keys if self._keys and not self._keys.is_expired() else None

    def _look(self) -> None:
        troubles = []
        for name, source in _sources().items():
            try:
                self._keys, self._trouble = source.retrieve(), ""
                return
            except (ValueError, LookupError, OSError, HTTPError, ParseError, configparser.Error) as error:
                # A web identity travels in the query, and a parser quotes the lines of the file.
                said = "it is malformed" if isinstance(error, configparser.Error) else str(error)
                troubles.append(f"{name}: " + re.sub(r"\?\S+", "", said))
        self._trouble = "; ".join(troubles)


def _lasts(keys: Credentials | None) -> bool:
    return bool(keys and keys.expiration and keys.expiration.replace(tzinfo=UTC) - MARGIN > datetime.now(UTC))


def _sources() -> dict[str, Provider]:
    """Only one kind of role is asked, so that a pod whose own role fails does not take its machine's."""
    setting = os.environ.get
    retries = Retry(2, connect=0, read=0, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None)
    sources: dict[str, Provider] = {"AWS_ACCESS_KEY_ID": EnvAWSProvider()}
    if setting("AWS_WEB_IDENTITY_TOKEN_FILE"):
        sources["the web identity"] = IamAwsProvider(
            custom_endpoint=setting("AWS_ENDPOINT_URL_STS"),
            http_client=Pool(timeout=TO_ANSWER, retries=retries),
        )
        return sources
    sources["the credentials file"] = AWSConfigProvider()
    # A proxy would answer with its own machine's role.
    direct = PoolManager(timeout=TO_ANSWER, retries=retries)
    if setting("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") or setting("AWS_CONTAINER_CREDENTIALS_FULL_URI"):
        sources["the container's role"] = IamAwsProvider(http_client=direct)
    elif setting("AWS_EC2_METADATA_DISABLED", "").lower() != "true":
        endpoint = setting("AWS_EC2_METADATA_SERVICE_ENDPOINT", "").rstrip("/")
        sources["the instance's role"] = IamAwsProvider(custom_endpoint=endpoint, http_client=direct)
    return sources
