"""Ahead-of-time builds: a model becomes an object file and a C header, which need no Python to run."""
