"""Checks what users give: parameters, samples, targets and weights."""
