"""What is said of a framework's limits, and of the operators."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {}
