"""Freezing has no public name in TensorFlow, so programs import it from here."""

from headrace.saving.graphs.freezing import (
    convert_variables_to_constants_v2,
    convert_variables_to_constants_v2_as_graph,
)
