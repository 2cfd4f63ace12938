"""Builds today's nightly wheel and sdist from the last commit, into dist/. The checkout is not changed."""

import datetime
import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    with tempfile.TemporaryDirectory() as copy:
        subprocess.run(["git", "clone", "--quiet", ROOT, copy], check=True)
        source = Path(copy, "src", "headrace", "__init__.py")
        today = datetime.datetime.now(datetime.UTC)
        text = re.sub(r'(__version__ = "[^"]+)', rf"\1.dev{today:%Y%m%d}", source.read_text(encoding="utf-8"))
        source.write_text(text, encoding="utf-8")
        subprocess.run(["uv", "build", "--out-dir", ROOT / "dist", copy], check=True)


if __name__ == "__main__":
    main()
