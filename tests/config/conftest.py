import pytest

from shepherd.config import load_settings
from shepherd.errors import ConfigError


@pytest.fixture
def load(tmp_path):
    def load(content, **overrides):
        path = tmp_path / "shepherd.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(path, **overrides)

    return load


@pytest.fixture
def mistakes(load, tmp_path):
    """The lines of the error, each less the file's name that it must start with."""

    def mistakes(content, **overrides):
        with pytest.raises(ConfigError) as caught:
            load(content, **overrides)
        prefix = f"{tmp_path / 'shepherd.yaml'}: "
        lines = str(caught.value).splitlines()
        assert all(line.startswith(prefix) for line in lines), lines
        return [line.removeprefix(prefix) for line in lines]

    return mistakes
