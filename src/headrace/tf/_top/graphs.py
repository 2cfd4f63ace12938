"""Top-level names for graphs that sessions run. They load on first use."""

from headrace.session.graph import Graph
from headrace.session.importing import import_graph_def
