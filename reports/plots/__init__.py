"""The plots, drawn once by matplotlib for the page and for files."""
