import subprocess
import sys

import pytest

from tests.programs import ROOT


@pytest.mark.timeout(300)
def test_user_code_passes_strict_mypy_and_its_mistakes_are_found():
    files = ["tests/typing/usage.py", "tests/typing/mistakes.py", "examples"]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
