"""Distribution strategies. So far there is the default one, which has a single replica."""
