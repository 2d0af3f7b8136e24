"""OpenQASM 3 by its specification: an evaluator of the reference parser's syntax tree.

`syntax` gets the tree, and `interpreter` runs its statements and collects their gates. Every
classical value is worked out on the way, except an `input`, which stays one of Qiskit's parameters.
"""
