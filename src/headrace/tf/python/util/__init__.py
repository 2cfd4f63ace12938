"""Private paths: see `tf/python`."""
