"""Distribution strategies: replicas in one process, and workers that are joined by MPI."""
