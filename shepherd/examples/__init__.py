"""The models that ship with Shepherd. `FOLDER` is laid out as a pool's `models_dir` is."""

from pathlib import Path

FOLDER: Path = Path(__file__).parent
