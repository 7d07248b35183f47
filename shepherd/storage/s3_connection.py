"""How S3 is reached: a minio client that never waits long, and its failures in words for an operator."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

from minio import Minio
from minio.error import MinioException, S3Error
from minio.helpers import check_bucket_name
from urllib3.exceptions import HTTPError, MaxRetryError, ProxyError, SSLError
from yarl import URL

from shepherd.config.proxies import proxy_advice
from shepherd.config.settings import S3Settings
from shepherd.errors import ConfigError, Unavailable
from shepherd.storage.aws import AwsCredentials, NoCredentials
from shepherd.storage.s3_pool import TRY_AGAIN, Pool, retries, timed_out

SILENCE = 6.0
"""Seconds without progress after which the server counts as down. A transfer may take any time."""
RETRIES = 5
"""As many as leave time to tell a caller of an outage within 10 s."""

ADVICE = {
    "InvalidAccessKeyId": "it does not know the access key. Check `storage.access_key`",
    "SignatureDoesNotMatch": "the secret key is wrong. Check `storage.secret_key`",
    "AccessDenied": "access is denied. Check the keys, and that they may read and write the bucket",
    "ExpiredToken": "the session token has expired. Renew it, or give the node a role",
    "RequestTimeTooSkewed": "its clock and this machine's disagree. Set them",
    "XMinioStorageFull": "its disk is full. Free some space",
}
WRONG_REGION = ("AuthorizationHeaderMalformed", "PermanentRedirect", "IllegalLocationConstraintException")


class S3Connection:
    def __init__(self, settings: S3Settings, what: str, connections: int) -> None:
        url = urlsplit(settings.url)
        host = url.netloc.rpartition("@")[2]
        self._place = f"{url.scheme}://{host} ({what})"
        self._proxy_advice = proxy_advice(URL(settings.url))
        self._last_slow_failure = float("-inf"), ""
        self._pool = Pool(maxsize=connections, timeout=SILENCE, retries=retries(RETRIES))
        try:
            check_bucket_name(settings.bucket, strict=True)
            self.client = Minio(
                host,
                access_key=settings.access_key,
                secret_key=settings.secret_key,
                secure=url.scheme == "https",
                region=settings.region,
                credentials=AwsCredentials() if settings.credentials else None,
                http_client=self._pool,
            )
        except ValueError as error:
            raise ConfigError(f"Storage at {self._place} cannot be used: {error}.") from error

    def boundary(self) -> AbstractContextManager[None]:
        """Made when a call is queued, and entered when it runs."""
        return self._explained(queued_at=time.monotonic())

    def unavailable(self, cause: str) -> Unavailable:
        return Unavailable(f"Storage at {self._place} is unavailable: {cause}.{self._proxy_advice}")

    def close(self) -> None:
        self._pool.clear()

    @contextmanager
    def _explained(self, queued_at: float) -> Iterator[None]:
        # Calls queued behind one that failed slowly share its fate, or the last would wait for them all.
        if queued_at < self._last_slow_failure[0]:
            raise self.unavailable(self._last_slow_failure[1])
        try:
            yield
        except S3Error as error:
            raise self._failure(f"{advice(error)} ({error.code})", error.response.status) from error
        except (MinioException, ParseError, UnicodeDecodeError) as error:
            status = getattr(error, "status_code", None) or getattr(error, "_code", None)
            cause = "its answer is not S3's" + (f" (status {status})" if status else "")
            raise self._failure(f"{cause}. Check the server, and `storage.url`", status) from error
        except NoCredentials as error:
            cause = f"`storage.credentials: aws` finds no keys ({error}). Check the node's role or variables"
            raise self._slow_failure(cause) from None
        except HTTPError as error:
            reason = error.reason if isinstance(error, MaxRetryError) and error.reason else error
            if timed_out(reason):
                raise self._slow_failure(f"it did not answer within {SILENCE:g} s") from error
            raise self.unavailable(_unreachable(reason)) from error
        except OSError as error:
            raise Unavailable(f"A local file on its way to or from storage failed: {error}.") from error

    def _failure(self, cause: str, status: int | None) -> Unavailable:
        return self._slow_failure(cause) if status in TRY_AGAIN else self.unavailable(cause)

    def _slow_failure(self, cause: str) -> Unavailable:
        self._last_slow_failure = time.monotonic(), cause
        return self.unavailable(cause)


def advice(error: S3Error) -> str | None:
    region = error.response.headers.get("x-amz-bucket-region")
    set_region = f"Set `storage.region` to {f'`{region}`' if region else 'that of the bucket'}"
    if error.code == "AccessDenied" and (error.response.url or "").endswith("?location="):
        return f"these keys may not ask where the bucket is. {set_region}, or allow s3:GetBucketLocation"
    if error.code in WRONG_REGION:
        return f"it rejects the request's region, or the form of the access key. {set_region}"
    return ADVICE.get(error.code or "", error.message)


def _unreachable(reason: Exception) -> str:
    if isinstance(reason, ProxyError):
        return f"the proxy failed ({reason.original_error})"
    if isinstance(reason, SSLError):
        return f"TLS failed ({reason}). Check `storage.url`, or name your CA's certificate in SSL_CERT_FILE"
    return f"it is unreachable ({reason.__cause__ or reason})"
