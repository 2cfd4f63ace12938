"""The README's first command."""

import re
import subprocess
import sys
from pathlib import Path


def test_digits_learns(tmp_path):
    example = Path(__file__).parent.parent / "examples" / "digits.py"
    run = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", run.stdout)]
    assert losses[-1] < losses[0] / 10
    assert float(re.search(r"test accuracy: (\S+)%", run.stdout)[1]) > 96
