"""OpenQASM text, read and written. Qiskit parses version 2, and `version3` interprets version 3."""
