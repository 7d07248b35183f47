"""How S3 is reached: a minio client that never waits long, and its failures in words for an operator."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

import urllib3
from minio import Minio
from minio.error import MinioException, S3Error
from minio.helpers import check_bucket_name
from urllib3.exceptions import HTTPError, MaxRetryError, NewConnectionError

from shepherd.config.settings import KiB, S3Settings
from shepherd.errors import ConfigError, Unavailable

SILENCE = 6.0
"""Seconds without progress after which the server counts as down. A transfer may take any time."""

SEND_BLOCK = 256 * KiB

ADVICE = {
    "InvalidAccessKeyId": "it does not know the access key. Check `storage.access_key`",
    "SignatureDoesNotMatch": "the secret key is wrong. Check `storage.secret_key`",
    "AccessDenied": "access is denied. Check the keys, and that they may read and write the bucket",
    "AuthorizationHeaderMalformed": "it rejects the signature's form. Check the region and the access key",
    "RequestTimeTooSkewed": "its clock and this machine's disagree. Set them",
    "XMinioStorageFull": "its disk is full. Free some space",
}


class S3Connection:
    def __init__(self, settings: S3Settings, connections: int) -> None:
        url = urlsplit(settings.url)
        host = url.netloc.rpartition("@")[2]
        self.place = f"{url.scheme}://{host} (bucket `{settings.bucket}`)"
        self._last_silence = float("-inf")
        # Only a prompt "try again" is retried. Trying a silent server twice would double the wait.
        retries = urllib3.Retry(
            total=2,
            connect=0,
            read=0,
            other=0,
            status_forcelist=(500, 502, 503, 504),
            backoff_factor=0.1,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        self._pool = _Pool(maxsize=connections, timeout=SILENCE, retries=retries)
        try:
            check_bucket_name(settings.bucket, strict=True)
            self.client = Minio(
                host,
                access_key=settings.access_key,
                secret_key=settings.secret_key,
                secure=url.scheme == "https",
                region=settings.region,
                http_client=self._pool,
            )
        except ValueError as error:
            raise ConfigError(f"Storage at {self.place} cannot be used: {error}.") from error

    def boundary(self) -> AbstractContextManager[None]:
        """Made when a call is queued, and entered when it runs."""
        return self._explained(queued_at=time.monotonic())

    def unavailable(self, cause: str) -> Unavailable:
        return Unavailable(f"Storage at {self.place} is unavailable: {cause}.")

    def close(self) -> None:
        self._pool.clear()

    @contextmanager
    def _explained(self, queued_at: float) -> Iterator[None]:
        silent = f"it did not answer within {SILENCE:g} s"
        # Calls queued behind one that timed out share its fate, or the last would wait for all the others.
        if queued_at < self._last_silence:
            raise self.unavailable(silent)
        try:
            yield
        except S3Error as error:
            advice = ADVICE.get(error.code or "", error.message)
            raise self.unavailable(f"{advice} ({error.code})") from error
        except (MinioException, ParseError, UnicodeDecodeError) as error:
            raise self.unavailable("its answer is not S3's. Check the server, and `storage.url`") from error
        except HTTPError as error:
            cause = error.reason if isinstance(error, MaxRetryError) and error.reason else error
            if _timed_out(cause):
                self._last_silence = time.monotonic()
                raise self.unavailable(silent) from error
            raise self.unavailable(f"it is unreachable ({cause.__cause__ or cause})") from error
        except OSError as error:
            raise Unavailable(f"A local file on its way to or from storage failed: {error}.") from error


def _timed_out(error: Exception) -> bool:
    if isinstance(error, NewConnectionError):  # For old callers' sake, urllib3 files this under timeouts.
        return False
    timeouts = (TimeoutError, urllib3.exceptions.TimeoutError)
    return any(isinstance(part, timeouts) for part in (error, *error.args))


class _Pool(urllib3.PoolManager):
    def urlopen(  # type: ignore[override]
        self, method: str, url: str, body: bytes | None = None, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        """Send in slices: a socket's timeout covers a whole `sendall`, which a slow link would overrun."""
        view = memoryview(body or b"")
        slices = [view[at : at + SEND_BLOCK] for at in range(0, len(view), SEND_BLOCK)]
        return super().urlopen(method, url, redirect=False, body=slices or None, **options)
