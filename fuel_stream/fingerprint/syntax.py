"""A function's code as a digest of its syntax tree, which is the same on every Python.

A file may have been edited since its import, so source counts only if compiling it gives the live
code. Code without such source counts by its bytecode.
"""

import __future__

import ast
import functools
import inspect
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from fuel_stream.fingerprint.bytecode import bytecode_digest
from fuel_stream.fingerprint.nodes import digest

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_WITHOUT_EFFECT = {"ctx", "kind", "annotation", "returns", "type_comment", "type_params", "simple"}


def code_digest(code: CodeType, *, with_docstrings: bool = False) -> str:
    """Hash what a function does, nested functions included."""
    return _code_digest(code, code.co_filename, with_docstrings)


@functools.lru_cache(maxsize=4096)
def _code_digest(code: CodeType, filename: str, with_docstrings: bool) -> str:
    if (node := _definition(code, filename)) is None:
        return bytecode_digest(code)
    # Decorators and defaults have run by now, and count by the values that they gave.
    names = [[argument.arg for argument in _listed(part)] for part in _parameters(node.args)]
    body = _listed(node.body)
    return digest([type(node).__name__, repr(names), *_words(body, with_docstrings)])


def _parameters(given: ast.arguments) -> list[Any]:
    return [given.posonlyargs, given.args, given.vararg, given.kwonlyargs, given.kwarg]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _definition(code: CodeType, filename: str) -> Any:
    """Find the node that a function was compiled from, or give None."""
    linecache.checkcache(filename)
    source = "".join(linecache.getlines(filename))
    flags = code.co_flags & __future__.annotations.compiler_flag
    # A notebook compiles each statement by itself, which gives slightly different code.
    for by_statement in (False, True):
        nodes, codes = _compiled(source, flags, by_statement)
        twins = codes.get(code.co_qualname, [])
        for twin in sorted(twins, key=lambda twin: twin != code):
            if bytecode_digest(twin) == bytecode_digest(code):
                return _node_of(twin, nodes.get((twin.co_name, twin.co_firstlineno), []))
    return None


@functools.lru_cache(maxsize=16)
def _compiled(
    source: str, flags: int, by_statement: bool
) -> tuple[dict[tuple[str, int], list[Any]], dict[str, list[CodeType]]]:
    """Give a file's functions: their nodes by name and first line, and their code by full name."""
    nodes: dict[tuple[str, int], list[Any]] = {}
    codes: dict[str, list[CodeType]] = {}
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        # Python gave its warnings about this source when it was imported.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            units = [ast.Module([part], []) for part in tree.body] if by_statement else [tree]
            waiting = [compile(unit, "", "exec", flags, dont_inherit=True) for unit in units]
    except (SyntaxError, ValueError, RecursionError):
        return nodes, codes
    for code in waiting:
        codes.setdefault(code.co_qualname, []).append(code)
        waiting += [value for value in code.co_consts if isinstance(value, CodeType)]
    for node in ast.walk(tree):
        if isinstance(node, _FUNCTIONS):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            nodes.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return nodes, codes


def _node_of(code: CodeType, nodes: list[Any]) -> Any:
    """Tell apart the lambdas of one line: take the innermost whose body holds all of the code."""
    if len(nodes) < 2:
        return nodes[0] if nodes else None
    # Instructions that stand for no source have an empty span, or none.
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if (a, c) != (b, d) and d]

    def holds_code(node: Any) -> bool:
        first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        return bool(spans) and all(first < start and end <= last for start, end in spans)

    return max(filter(holds_code, nodes), key=lambda node: node.col_offset, default=None)


def _words(statements: list[Any], with_docstrings: bool) -> Iterator[str]:
    """Write out a tree. `ast.dump` would not do, as it changes with each Python."""
    waiting: list[Any] = [statements]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            parts = [part for part in value if with_docstrings or not _is_docstring(part)]
            yield f"[{len(parts)} "
            waiting += reversed(parts)
        elif isinstance(value, ast.Constant):
            yield f"{hex(value.value) if type(value.value) is int else ascii(value.value)} "
        elif isinstance(value, ast.Expr) and _is_docstring(value):
            # Python 3.13 takes the indentation out of docstrings.
            yield f"{inspect.cleandoc(value.value.value)!a} "  # type: ignore[attr-defined]
        elif isinstance(value, ast.AST):
            fields = _fields(value)
            yield f"{type(value).__name__}{list(fields)} "
            waiting += reversed(fields.values())
        else:
            yield f"{value!a} "


def _is_docstring(node: Any) -> bool:
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant and isinstance(node.value.value, str)


def _fields(node: ast.AST) -> dict[str, Any]:
    fields = dict(sorted(ast.iter_fields(node), key=lambda field: field[0]))
    if isinstance(node, ast.JoinedStr):
        # Some parsers leave empty strings between the parts of an f-string.
        fields["values"] = [v for v in node.values if getattr(v, "value", None) != ""]
    return {k: v for k, v in fields.items() if k not in _WITHOUT_EFFECT and v not in (None, [])}
