"""What is said of a gate, a bisection and a cluster."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {}
