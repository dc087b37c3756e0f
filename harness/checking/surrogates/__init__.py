"""Custom rules that depart from the derivative on purpose."""
