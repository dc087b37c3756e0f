"""What is said of a problem, its inputs and its data."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {}
