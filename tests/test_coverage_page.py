"""docs/coverage.md says what the code does."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def test_the_page_is_current():
    # In a process of its own, since other tests register ops and load names.
    check = "import coverage_page as c; raise SystemExit(c.page() != c.PAGE.read_text(encoding='utf-8'))"
    run = subprocess.run(
        [sys.executable, "-B", "-c", check], cwd=ROOT / "scripts", capture_output=True, text=True
    )
    assert not run.returncode, (
        run.stderr or "docs/coverage.md is out of date. Run: python scripts/coverage_page.py"
    )
