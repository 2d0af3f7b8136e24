"""Circuits that measure in mid-circuit, rewritten as circuits that do not."""
