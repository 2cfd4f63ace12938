"""The private home of datasets."""
