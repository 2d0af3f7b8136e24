"""OpenQASM text, read and written. The package `qasm3` evaluates programs of version 3."""
