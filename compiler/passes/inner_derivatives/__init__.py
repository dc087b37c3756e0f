"""Derivatives that are taken while a function is traced, as for `xp.grad` or a Jacobian's rows.

They are made of tensors, so they can be batched, and differentiated again.
"""
