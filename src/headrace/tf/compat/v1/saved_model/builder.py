"""tf.compat.v1.saved_model.builder."""

from headrace.session.saved_model import Builder as SavedModelBuilder
