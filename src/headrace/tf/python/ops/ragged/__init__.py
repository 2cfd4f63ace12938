"""Private paths: see the parent package."""
