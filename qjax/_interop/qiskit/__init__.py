"""Qiskit's circuits, and OpenQASM by way of them."""
