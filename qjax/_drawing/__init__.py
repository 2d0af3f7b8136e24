"""Diagrams of circuits: one layout, written as text or as SVG."""
