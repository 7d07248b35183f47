"""Every key of the config, section by section. The defaults are in `settings.py`."""

from collections.abc import Iterator, Mapping
from typing import Any

from schematics.exceptions import DataError
from schematics.models import Model

from shepherd.config import names, servers
from shepherd.config.document import Blank
from shepherd.config.fields import (
    Auth,
    Choice,
    Choices,
    Command,
    Condition,
    Env,
    Flag,
    Gpus,
    Manifest,
    Quantities,
    Secrets,
    Section,
    Value,
    Values,
)
from shepherd.config.mistakes import Mistakes, below, first_word, nearest
from shepherd.config.presets import PRESETS
from shepherd.config.settings import MiB, Mode, PoolType, Role
from shepherd.config.units import (
    parse_count,
    parse_duration,
    parse_lease,
    parse_priority,
    parse_retention,
    parse_size,
    parse_weight,
)


class Schema(Model):  # type: ignore[misc]
    @classmethod
    def parse(cls, written: Mapping[str, Any], where: str, mistakes: Mistakes) -> dict[str, Any]:
        """The keys that are written and valid, converted. The others go to `mistakes`."""
        known = cls._schema.fields
        for key in written:
            if key not in known:
                cause = f"unknown key; {nearest(key, known)}"
                if isinstance(written[key], Blank) and not cause.endswith("?"):
                    cause = f"{cause} (in {{...}} a comma ends a value, so quote one that has commas)"
                mistakes.add(below(where, first_word(key)), cause)
        try:
            values = cls(written, strict=False)
        except DataError as error:
            values = error.partial_data
            for path, cause in _causes(error.to_primitive(), where):
                mistakes.add(path, cause)
        return {key: value for key, value in values.items() if value is not None}


def _causes(errors: Any, where: str) -> Iterator[tuple[str, str]]:
    if isinstance(errors, dict):
        for key, inner in errors.items():
            yield from _causes(inner, below(where, key))
    else:
        yield from ((where, cause) for cause in errors)


class FileSchema(Schema):
    listen = Value(names.parse_listen)
    node = Value(names.parse_node)
    data_root = Value(names.parse_path)
    database = Value(names.parse_database, secret=True)
    storage = Section()
    registry = Section()
    pools = Section()
    models = Section()
    scheduler = Section()
    limits = Section()
    lease = Value(parse_lease)
    shutdown_grace = Value(parse_duration)
    shutdown_delay = Value(parse_duration)
    retention = Value(parse_retention)
    gateway = Section()
    auth = Auth()
    webhooks = Section()
    references = Section()
    allow_privileged = Flag()
    logging = Section()


class StorageSchema(Schema):
    url = Value(names.parse_url, secret=True)
    access_key = Value(secret=True)
    secret_key = Value(secret=True)
    credentials = Choice("aws")
    bucket = Value(names.parse_bucket)
    region = Value(names.parse_region)
    inline_below = Value(parse_size, most=MiB)


class RegistrySchema(Schema):
    url = Value(names.parse_url, secret=True, namespace=True)
    username = Value()
    password = Value(secret=True)
    fallback = Section()


class PoolSchema(Schema):
    type = Choices(*PoolType)
    gpus = Gpus()
    sheep = Value(parse_count, least=1, most=1024)
    sheep_per_gpu = Value(parse_count, least=1, most=64)
    gpu_memory = Value(parse_size, least=1)
    memory = Value(parse_size, least=1)
    parked = Value(parse_count, most=1024)
    models_dir = Value(names.parse_path)
    namespace = Value(names.parse_namespace)
    resources = Quantities()
    pod = Manifest()


class ModelSchema(Schema):
    mode = Choice(*Mode)
    pools = Values(Value())
    gpu_memory = Value(parse_size)
    memory = Value(parse_size, least=1)
    timeout = Value(parse_duration, zero=False)
    load_timeout = Value(parse_duration, zero=False)
    idle_timeout = Value(parse_duration, zero=False)
    attempts = Value(parse_count, least=1)
    max_concurrency = Value(parse_count, least=1)
    min_warm = Value(parse_count)
    retention = Value(parse_retention)
    reserved = Value(parse_count)
    env = Env()
    secrets = Secrets()
    mounts = Values(Value(names.parse_mount))
    shm_size = Value(parse_size, least=1)
    preprocess = Value(names.parse_reference)
    command = Command()
    workdir = Value(names.parse_inner_path)
    runtime = Value()
    archive = Value(names.parse_inner_path, root=True)
    privileged = Flag()
    capabilities = Values(Value(names.parse_capability))
    devices = Values(Value(names.parse_device))
    server = Choice(*PRESETS)
    image = Value(servers.parse_image)
    port = Value(parse_count, least=1, most=65535)
    ready = Value(servers.parse_route)
    ready_if = Condition()
    broken_if = Condition()
    path = Value(servers.parse_route)
    paths = Values(Value(servers.parse_path_pattern))
    failed_if = Condition()
    served_name = Value()
    max_in_flight = Value(parse_count, least=1, most=4096)
    busy = Values(Value(parse_count, least=400, most=599))
    sleep = Value(servers.parse_route)
    wake = Value(servers.parse_route)


class SchedulerSchema(Schema):
    max_wait = Value(parse_duration)


class GatewaySchema(Schema):
    retention = Value(parse_retention)


class LimitsSchema(Schema):
    input_size = Value(parse_size, least=1)
    output_size = Value(parse_size, least=1)
    queued_jobs = Value(parse_count, least=1)
    waiters = Value(parse_count, least=1)


class AuthSchema(Schema):
    tokens = Values(Section())


class TokenSchema(Schema):
    name = Value(names.parse_token_name)
    token = Value(names.parse_token, secret=True)
    role = Choice(*Role)
    weight = Value(parse_weight)
    references = Section()
    max_priority = Value(parse_priority)
    max_queued = Value(parse_count, least=1)
    models = Values(Value(names.parse_model_pattern))


class WebhooksSchema(Schema):
    allow = Values(Value(names.parse_url_prefix, secret=True))
    secret = Value(names.parse_signing_key, secret=True)


class ReferencesSchema(Schema):
    read = Values(Value(names.parse_bucket_prefix))
    write = Values(Value(names.parse_bucket_prefix))


class LoggingSchema(Schema):
    level = Choice("debug", "info", "warning", "error")
    format = Choice("text", "json")
