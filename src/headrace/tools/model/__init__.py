"""`headrace model`: shows and runs SavedModels, with the flags and output of `saved_model_cli`."""
