"""What is said of a family that is not installed, or whose own environment cannot be used."""

from gradmark.diagnostics.templates import Templates

TEMPLATES: Templates = {
    "not-installed": "{family} is not installed: {command}",
    "overlay-is-unfit": "{family} must be installed again, as {cause}: {command}",
    "overlay-is-damaged": "some of its files are gone",
    "overlay-has-other-requirements": "its backends now need {requirements:and}",
    "overlay-has-other-folders": "your environment keeps its packages in other folders now",
    "overlay-has-conflicts": "your environment has changed, and {conflicts:and}",
    "module-of-a-family": "install it with `bench install {family}`",
    "library-imports-an-overlay": (
        "{module} has an environment of its own, and elsewhere only your own files can import it: "
        "put `import {module}` before that line"
    ),
    "module-is-in-an-overlay": (
        "{family} is installed in an environment of its own: run this program with {python}"
    ),
    "install-failed": "cannot install {family}: {cause}",
    "uv-failed": "uv says: {said}",
    "index-is-unreachable": (
        "the package index cannot be reached. Check the network, or name another index in "
        "UV_DEFAULT_INDEX, and try again. uv says: {said}"
    ),
}
