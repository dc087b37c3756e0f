"""What is said of a comparison of two cells, and of a stored run."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {}
