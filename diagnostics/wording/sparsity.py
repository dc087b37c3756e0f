"""What is said of sparsity patterns."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {}
