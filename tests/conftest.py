import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

pytest_plugins = [
    "tests.fixtures.minio",
    "tests.fixtures.postgres",
    "tests.fixtures.docker",
    "tests.fixtures.node",
]
