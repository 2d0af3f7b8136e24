"""OpenQASM 3 by its specification: an evaluator of the reference parser's syntax tree.

`syntax` gets the tree, and `interpreter` runs its statements on a `Program`, which collects their
gates. It leaves `declarations`, `assignments`, `definitions` and `pragmas` to those modules. Every
classical value is worked out on the way, except an `input`, which stays one of Qiskit's parameters.
"""
