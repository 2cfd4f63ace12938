"""Checkpoints, SavedModels, graph files and sessions."""
