"""What `check` and `upgrade` both do: read programs, find the names that they use, and try those."""
