"""Quantities computed from states and circuits."""
