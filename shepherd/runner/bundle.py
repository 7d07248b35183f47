"""Copies the runner into an image or an environment, where it is run without being installed."""

import shutil
from pathlib import Path


def copy_runner(folder: Path) -> None:
    """Fill `folder`, so that `python FOLDER` starts a runner for the model in the current directory."""
    package = Path(__file__).parent
    shutil.copytree(
        package,
        folder / "shepherd" / "runner",
        ignore=shutil.ignore_patterns("__pycache__"),
        dirs_exist_ok=True,
    )
    shutil.copy(package.parent / "__init__.py", folder / "shepherd")
    (folder / "__main__.py").write_text(
        'if __name__ == "__main__":\n    from shepherd.runner.serve import main\n\n    main()\n'
    )
