import os
import signal

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# A shell starts its background jobs with Ctrl-C ignored, which the tests' own processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = [
    "tests.fixtures.minio",
    "tests.fixtures.postgres",
    "tests.fixtures.disk",
    "tests.fixtures.docker",
    "tests.fixtures.node",
    "tests.fixtures.servers",
    "tests.fixtures.proxy",
    "tests.fixtures.packages",
]

_SERVICES = {
    *("serve", "node", "docker_client", "registry", "minio", "own_minio", "https_minio", "postgres"),
    *("own_postgres", "llama", "cog", "mlserver", "triton", "index", "disk", "postgresql", "s3", "docker"),
}
"""The fixtures that start a service or a node, and the parameters that ask for one."""


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="Leave out the tests that need a service or a node."
    )


def pytest_collection_modifyitems(config, items):
    def needs_a_service(item):
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        return not _SERVICES.isdisjoint([*item.fixturenames, *(p for p in parameters if isinstance(p, str))])

    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if needs_a_service(item)])
        items[:] = [item for item in items if not needs_a_service(item)]
