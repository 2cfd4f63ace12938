"""The work behind `headrace check`, `upgrade`, `model`, `info` and `cache`."""
