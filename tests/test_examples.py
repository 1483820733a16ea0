import subprocess
import sys

import pytest

from tests.programs import ROOT

LAST_WORDS = {
    "demo": '"heartbeat": true',
    "flow": "Leek soup for four. Approved.",
    "teams": "Soup of leeks and potatoes for four, no onions.",
}


@pytest.mark.parametrize("name", LAST_WORDS)
def test_an_example_runs(name):
    command = [sys.executable, ROOT / "examples" / f"{name}.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert LAST_WORDS[name] in done.stdout
