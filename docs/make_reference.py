"""Writes reference.md from the docstrings. Run `python -m docs.make_reference`.

The source is read, not imported, so that the page is the same whichever optional packages are
installed. The comments in a module's `__all__` are the headings.
"""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import qjax
from qjax._circuit.gate import GateType

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "reference.md"
MODULES = ("qjax", "qjax.templates", "qjax.nnx", "qjax.linen")
INTRODUCTION = """# API reference

Generated from the docstrings by `python -m docs.make_reference`. The examples assume `import jax`,
`import jax.numpy as jnp`, `import numpy as np` and `import qjax as qj`.
"""


def source_of(module: str) -> str:
    path = ROOT.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")


def sections(module: str) -> dict[str, list[str]]:
    """The names of `__all__`, under the title that the comment before them gives."""
    listing = source_of(module).partition("__all__ = [")[2].partition("]")[0]
    found: dict[str, list[str]] = {}
    title = module
    for comment, name in re.findall(r'# (?!noqa)(.+)|"(\w+)"', listing):
        if comment:
            title = comment if module == "qjax" else f"{module}: {comment.lower()}"
        elif f"{module}.{name}" not in MODULES:
            found.setdefault(title, []).append(name)
    return found


def definition(module: str, name: str) -> tuple[ast.stmt, str]:
    """The statement that defines a name, following imports, and its docstring."""
    body = ast.parse(source_of(module)).body
    # From the end, as a function comes after its overloads.
    for node, after in reversed(list(itertools.zip_longest(body, body[1:]))):
        match node, after:
            case ast.ImportFrom(module=str(origin)), _ if name in [a.name for a in node.names]:
                return definition(origin, name)
            case ast.FunctionDef() | ast.ClassDef(), _ if node.name == name:
                return node, ast.get_docstring(node) or ""
            case ast.Assign(targets=[ast.Name(id=target)]), _ if target == name:
                has_text = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
                return node, inspect.cleandoc(after.value.value) if has_text else ""
    raise LookupError(f"{module} neither defines nor imports {name}.")


def parameters(node: ast.stmt) -> str:
    """What follows the name in a call, without annotations; empty for what is not called."""
    if isinstance(node, ast.FunctionDef):
        if "property" in map(ast.unparse, node.decorator_list):
            return ""
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        return "(" + re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args)) + ")"
    if not isinstance(node, ast.ClassDef):
        return ""
    if "linen.Module" in map(ast.unparse, node.bases):
        fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
        parts = ["=".join(map(ast.unparse, filter(None, [f.target, f.value]))) for f in fields]
        return f"({', '.join(parts)})"
    return next((parameters(m) for m in node.body if getattr(m, "name", "") == "__init__"), "")


def markdown(docstring: str) -> str:
    blocks = []
    for block in docstring.split("\n\n"):
        if block.startswith(">>>"):
            block = f"```pycon\n{block}\n```"
        elif block.startswith("Args:\n"):
            entries = textwrap.dedent(block.removeprefix("Args:\n"))
            block = re.sub(r"^(\w+):", r"- `\1`:", entries, flags=re.MULTILINE)
        blocks.append(block)
    return "\n\n".join(blocks)


def entry(module: str, name: str) -> Iterator[str]:
    node, docstring = definition(module, name)
    # Users get a Gate by calling a gate such as RY, so its own arguments are not theirs to know.
    yield f"### `{name}{'' if name == 'Gate' else parameters(node)}`"
    yield markdown(docstring) or f"`{ast.unparse(node)}`"
    for member in node.body if isinstance(node, ast.ClassDef) else ():
        is_public = isinstance(member, ast.FunctionDef) and not member.name.startswith("_")
        if is_public and (text := ast.get_docstring(member)):
            yield f"#### `{name}.{member.name}{parameters(member)}`"
            yield markdown(text)


def gate_table(names: list[str]) -> str:
    rows = ["| Gate | Wires | Meaning |", "|---|---|---|"]
    for name in names:
        gate = getattr(qjax, name)
        call = f"{name}({', '.join(inspect.signature(gate).parameters)})"
        meaning = " ".join(definition("qjax", name)[1].split()).replace("|", r"\|")
        rows.append(f"| `{call}` | {gate.num_wires or 'any'} | {meaning} |")
    return "\n".join(rows)


def reference() -> str:
    blocks, titles = [], []
    for module in MODULES:
        for title, names in sections(module).items():
            titles.append(title)
            gates = [n for n in names if isinstance(getattr(qjax, n, None), GateType)]
            blocks += [f"## {title}", *([gate_table(gates)] if gates else [])]
            blocks += [text for name in names if name not in gates for text in entry(module, name)]
    anchors = (re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)
    contents = "\n".join(f"- [{title}](#{anchor})" for title, anchor in zip(titles, anchors))
    return "\n".join([INTRODUCTION, "\n\n".join([contents, *blocks]), ""])


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
