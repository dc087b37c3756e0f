"""What is said of a worker that fails, and of what the user's code raises."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    "quoted": "{text}",
}
