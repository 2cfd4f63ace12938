"""The README's examples."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["keras_digits.py", "digits.py"])
def test_digits_learns(name, tmp_path):
    example = Path(__file__).parent.parent / "examples" / name
    run = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    losses = [float(loss) for loss in re.findall(r"loss:? (\S+)", run.stdout)]
    assert losses[-1] < losses[0] / 10
    assert float(re.search(r"test accuracy: (\S+)%", run.stdout)[1]) > 96
