"""The blocks of an `if` or a `switch`, and the values of measured bits that choose each."""

from collections.abc import Sized
from typing import Any

from openqasm3 import ast

from qjax._interop.qasm.version3.expressions import are_equal, constant_number, integer
from qjax._interop.qasm.version3.scope import Scope
from qjax._interop.qiskit.decisions import Decision, Known, decide


def choose_blocks(
    node: ast.BranchingStatement | ast.SwitchStatement, scope: Scope, steps: Sized, may_assume: bool
) -> tuple[list[list[Any]], Decision]:
    """Unless it `may_assume` values for bits, it reads only those that `scope` assumes already.

    A subroutine in the condition adds to the program's `steps`, and so must not run twice.
    """
    if isinstance(node, ast.BranchingStatement):
        blocks = [node.if_block, node.else_block]
    else:
        blocks = [block.statements for _, block in node.cases]
        blocks.append(node.default.statements if node.default else [])

    if not may_assume:
        chosen = _chosen_block(node, scope)
        return blocks, decide(lambda _: chosen, len(blocks))

    num_steps = len(steps)

    def choose(known: Known) -> int:
        scope.assumed.update(known)
        try:
            return _chosen_block(node, scope)
        finally:
            scope.assumed.clear()
            if known and len(steps) > num_steps:
                raise ValueError(
                    "The condition reads bits, and also calls a `def` that acts on qubits. Call "
                    "that first, and keep its result in a `bit`."
                )

    return blocks, decide(choose, len(blocks))


def _chosen_block(node: ast.BranchingStatement | ast.SwitchStatement, scope: Scope) -> int:
    if isinstance(node, ast.BranchingStatement):
        return 0 if constant_number(node.condition, scope, "The condition of `if`") else 1
    what, target = "The target of `switch`", node.target
    # A name costs nothing to read again. Anything else may call a subroutine, which must run once.
    if not isinstance(target, ast.Identifier):
        target = ast.IntegerLiteral(integer(target, scope, what))
    for block, (labels, _) in enumerate(node.cases):
        if any(are_equal(target, label, scope, what) for label in labels):
            return block
    return len(node.cases)
