"""The runner fits into any model's environment."""

import ast
import subprocess
import sys

from shepherd.runner.bundle import copy_runner


def test_it_is_written_in_the_syntax_of_python_3_9(tmp_path):
    copy_runner(tmp_path)
    files = list(tmp_path.rglob("*.py"))
    assert tmp_path / "shepherd/runner/serve.py" in files
    for file in files:
        ast.parse(file.read_bytes(), file, feature_version=(3, 9))


def test_importing_it_loads_only_itself_and_the_standard_library():
    code = "import sys; old = set(sys.modules); import shepherd.runner; print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    others = {name for name in loaded if name.partition(".")[0] not in sys.stdlib_module_names}
    assert {name for name in others if not name.startswith("shepherd.runner.")} == {
        "shepherd",
        "shepherd.runner",
    }


def test_a_copy_works_where_nothing_is_installed(tmp_path):
    copy_runner(tmp_path)
    code = "import shepherd.runner as runner; print(runner.__file__)"
    found = subprocess.check_output([sys.executable, "-ES", "-c", code], cwd=tmp_path, text=True)
    assert found.strip() == str(tmp_path.resolve() / "shepherd/runner/__init__.py")
