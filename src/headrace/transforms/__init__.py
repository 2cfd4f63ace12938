"""Transformations of programs: gradients in both modes, Jacobians and vectorizing."""
