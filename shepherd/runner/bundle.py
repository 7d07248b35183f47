"""Copies the runner into an image or an environment, where it is run without being installed."""

import shutil
from pathlib import Path

# What the imports make stays to the end, so collections would only delay the start and the exit.
_MAIN = """\
if __name__ == "__main__":
    import gc

    gc.disable()
    from shepherd.runner.serve import main

    gc.freeze()
    gc.enable()
    main()
"""


def copy_runner(folder: Path, *, bytecode: bool = False) -> None:
    """Fill `folder`, so that `python FOLDER` starts a runner for the model in the current directory.

    With `bytecode`, what has been compiled comes along, so that the first runners do not wait for that.
    """
    package = Path(__file__).parent
    shutil.copytree(
        package,
        folder / "shepherd" / "runner",
        ignore=None if bytecode else shutil.ignore_patterns("__pycache__"),
        dirs_exist_ok=True,
    )
    shutil.copy(package.parent / "__init__.py", folder / "shepherd")
    (folder / "__main__.py").write_text(_MAIN)
