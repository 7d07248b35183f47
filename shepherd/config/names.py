"""Names, addresses and paths in the config. A `ValueError` says what was expected."""

import base64
import ipaddress
import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from shepherd.config.settings import Mount
from shepherd.config.units import parse_count
from shepherd.errors import Malformed
from shepherd.jobs import Reference
from shepherd.names import MODEL_NAME
from shepherd.references import BUCKET_NAME, as_prefix

# No dot: `NODE.ID` names a sheep among several nodes.
POOL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
ENV_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
_SERVER = r"(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._%-]*)(?::[0-9]{1,5})?"
_DATABASE = re.compile(
    rf"postgres(?:ql)?://(?:[^\s@/?#\[\]]*@)?{_SERVER}(?:,{_SERVER})*(?:/[^\s@/?#]*)?"
    r"(?:\?\w+=[^\s&#]*(?:&\w+=[^\s&#]*)*)?"
)


def parse_node(text: str) -> str:
    if not _HOST_NAME.fullmatch(text):
        raise ValueError("expected letters, digits, `.`, `_` and `-`, starting with a letter or digit")
    return text


def parse_host(text: str) -> str:
    host = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    if _ip_address(host) is None and (not _HOST_NAME.fullmatch(host) or re.fullmatch(r"[\d.]+", host)):
        raise ValueError("expected a host name or an IP address")
    return host


def parse_listen(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(\[.+\]|[^:]+):([0-9]+)", text)
    if not match:
        raise ValueError('expected HOST:PORT, such as 127.0.0.1:5000 or "[::1]:5000"')
    return parse_host(match[1]), parse_count(match[2], most=65535)


def is_loopback(host: str) -> bool:
    address = _ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def parse_url(text: str, *, namespace: bool = False) -> str:
    """With `namespace`, a path may follow, as in https://ghcr.io/team."""
    expected = "expected http://HOST[:PORT] or https://HOST[:PORT]"
    try:
        url = urlsplit(text)
        parse_host(url.hostname or "")
        port = url.port
    except ValueError:
        # The library's message quotes what it took for a port, which may be a password.
        raise ValueError(expected) from None
    if url.scheme not in ("http", "https") or port == 0:
        raise ValueError(expected)
    if "@" in url.netloc:
        raise ValueError(f"{expected}; credentials have keys of their own")
    path = url.path.rstrip("/")
    if url.query or url.fragment or (path and not (namespace and MODEL_NAME.fullmatch(path[1:]))):
        raise ValueError(f"{expected}, with {'at most a lower-case /NAMESPACE' if namespace else 'no path'}")
    return f"{url.scheme}://{url.netloc}{path}"


def parse_url_prefix(text: str) -> str:
    match = re.fullmatch(r"([^/]*//[^/?#]*)(/[^\s?#*]*)?", text)
    if not match:
        raise ValueError("expected the start of a URL, such as https://HOST/hooks/, with no `?`, `#` or `*`")
    return parse_url(match[1]) + (match[2] or "/")


def parse_signing_key(text: str) -> bytes:
    """Receivers' libraries take a secret for base64, with or without its prefix."""
    encoded = text.removeprefix("whsec_")
    try:
        if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return key
    except ValueError:
        if encoded == text:
            return text.encode()
    raise ValueError("expected base64 after `whsec_`, as from `openssl rand -base64 32`")


def parse_reference(text: str) -> Reference:
    try:
        return Reference.parse(text)
    except Malformed:
        raise ValueError("expected a model, as NAME, NAME:VERSION or NAME@ALIAS") from None


def parse_database(text: str) -> str:
    """A driver's own complaint about a URL quotes it, so whatever would cause one is refused here."""
    if not _DATABASE.fullmatch(text):
        raise ValueError(
            "expected postgresql://USER:PASSWORD@HOST[:PORT]/DATABASE; "
            "in the password, write `@`, `/`, `?`, `#` and the like as %40, %2F, %3F and %23"
        )
    return text


def parse_token(text: str) -> str:
    if not re.fullmatch(r"[!-~]{1,1024}", text):
        raise ValueError("expected up to 1024 ASCII characters, with no space or line break")
    return text


def parse_token_name(text: str) -> str:
    if len(text) > 128 or not text.isprintable():
        raise ValueError("expected up to 128 characters, on one line")
    return text


def parse_bucket(text: str) -> str:
    if not BUCKET_NAME.fullmatch(text):
        raise ValueError("expected a bucket name: 3 to 63 lower-case letters and digits, with `-` or `.`")
    return text


def parse_bucket_prefix(text: str) -> str:
    try:
        if "*" not in text:
            return as_prefix(text, "references")
    except Malformed:
        pass
    raise ValueError("expected s3://BUCKET/ or s3://BUCKET/PREFIX/, with no `*`")


def parse_region(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", text):
        raise ValueError("expected a region such as eu-central-1")
    return text


def parse_gpu(text: str) -> str:
    if re.fullmatch(r"[0-9]{1,4}", text):
        return str(int(text))
    if not re.fullmatch(r"(GPU|MIG)-[A-Za-z0-9-]+", text):
        raise ValueError("expected a GPU's index or UUID, as `nvidia-smi -L` shows them")
    return text


def parse_path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError("expected the name of a user with a home folder after `~`") from None


def parse_mount(text: str) -> Mount:
    match = re.fullmatch(r"([^:]+):(/[^:]*)(?::(ro|rw))?", text)
    if not match or not match[2].strip("/"):
        raise ValueError("expected HOST_PATH:/CONTAINER_PATH, with an optional `:ro` or `:rw`")
    return Mount(parse_path(match[1]), str(PurePosixPath(match[2])), read_only=match[3] == "ro")


def parse_inner_path(text: str, *, root: bool = False) -> str:
    path = PurePosixPath("/", text.lstrip("/"))
    if not text.startswith("/") or ".." in path.parts or not (root or path.name):
        raise ValueError("expected an absolute path inside the container, such as /job")
    return str(path)


def parse_capability(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]+", text):
        raise ValueError("expected a Linux capability, such as SYS_ADMIN")
    return text.upper().removeprefix("CAP_")


def parse_device(text: str) -> str:
    match = re.fullmatch(r"(/[^:]+)(?::(/[^:]+))?(?::([rwm]{1,3}))?", text)
    if not match:
        raise ValueError("expected a device such as /dev/fuse, or HOST_PATH:/CONTAINER_PATH:rwm")
    return f"{match[1]}:{match[2] or match[1]}:{match[3] or 'rwm'}"


def parse_model_pattern(text: str) -> str:
    if not MODEL_NAME.fullmatch(text.replace("*", "x")):
        raise ValueError("expected a model's name with no version or alias, such as embed or team/*")
    return text


def anchored(path: Path, folder: Path) -> Path:
    """A relative path starts at `folder`. Links are kept, so that they can be pointed elsewhere later."""
    return Path(os.path.normpath(folder / path))


def parse_namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise ValueError("a namespace takes up to 63 lower-case letters, digits and `-`")
    return text


def parse_quantity(text: str) -> str:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?([mkMGTP]|[KMGTP]i)?", text):
        raise ValueError("expected a quantity as Kubernetes writes it, such as 1, 500m or 16Gi")
    return text
