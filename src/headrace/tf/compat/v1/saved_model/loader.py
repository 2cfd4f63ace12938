"""tf.compat.v1.saved_model.loader."""

from headrace.saving.model.folder import contains_saved_model as maybe_saved_model_directory
from headrace.session.saved_model import load
