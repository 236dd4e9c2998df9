"""Compiled code as a plain list of operations, free of lines, docstrings and file names."""

import bisect
import dis
import functools
import inspect
import re
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from fuel_stream.fingerprint.nodes import digest

_PADDING = {"NOP", "EXTENDED_ARG", "RESUME", "CACHE", "NOT_TAKEN"}
_CLASS_COMMENTARY = {"__doc__", "__firstlineno__"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
# Python 3.13 fuses two such operations when they share a line.
_FUSED = re.compile(r"((?:LOAD|STORE)_FAST(?:_BORROW)?)_((?:LOAD|STORE)_FAST(?:_BORROW)?)")


class Operation(NamedTuple):
    name: str
    argument: Any  # For a jump, the index of its target.
    effect: int  # On the height of the stack, when it does not jump.
    jump_effect: int | None = None


class Original(NamedTuple):
    """The last constant of code that has been rewritten to report its calls."""

    code: CodeType


def code_of(function: FunctionType) -> CodeType:
    """Give a function's code as it was compiled, also while a save is watching it."""
    return original_of(function.__code__)


def original_of(code: CodeType) -> CodeType:
    last = code.co_consts[-1] if code.co_consts else None
    return last.code if type(last) is Original else code


def operations(code: CodeType) -> list[Operation]:
    return _decode(code)[0]


@functools.lru_cache(maxsize=4096)
def bytecode_digest(code: CodeType) -> str:
    """Hash what a piece of code does, nested code included."""
    steps, handlers = _decode(code)
    signature = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    return digest(
        [
            repr((signature, parameters(code), code.co_flags & _FLAGS, handlers)),
            *(f"{step.name} {_literal(step.argument)}\n" for step in steps),
        ]
    )


def parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _literal(value: object) -> str:
    if isinstance(value, CodeType):
        return bytecode_digest(value)
    if isinstance(value, tuple):
        return f"({','.join(map(_literal, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(_literal, value)))}}}"
    return hex(value) if type(value) is int else repr(value)


def _decode(code: CodeType) -> tuple[list[Operation], list[tuple[int, ...]]]:
    """List the operations, and the (start, stop, handler) indices of the ``try`` blocks."""
    bytecode = dis.Bytecode(code)
    steps: list[Operation] = []
    offsets: list[int] = []
    for item in bytecode:
        if item.opname in _PADDING:
            continue
        if (
            item.opname == "STORE_NAME"
            and item.argval in _CLASS_COMMENTARY
            and steps[-1].name in ("LOAD_CONST", "LOAD_SMALL_INT")
        ):
            del steps[-1], offsets[-1]
            continue
        decoded = _operations_of(item, code)
        steps += decoded
        offsets += [item.offset] * len(decoded)

    index = functools.partial(bisect.bisect_left, offsets)
    steps = [s if s.jump_effect is None else s._replace(argument=index(s.argument)) for s in steps]
    entries = getattr(bytecode, "exception_entries", ())
    return steps, [(index(entry.start), index(entry.end), index(entry.target)) for entry in entries]


def _operations_of(item: dis.Instruction, code: CodeType) -> list[Operation]:
    if fused := _FUSED.fullmatch(item.opname):
        return [
            Operation(name, variable, 1 if name.startswith("LOAD") else -1)
            for name, variable in zip(fused.groups(), item.argval, strict=True)
        ]
    effect = dis.stack_effect(item.opcode, item.arg, jump=False)
    if item.opcode in _JUMPS:
        jump_effect = dis.stack_effect(item.opcode, item.arg, jump=True)
        return [Operation(item.opname, item.argval, effect, jump_effect)]
    if item.opcode in dis.hasconst:
        return [Operation(item.opname, code.co_consts[item.arg or 0], effect)]
    if item.opname == "BINARY_OP":
        return [Operation(item.opname, item.argrepr, effect)]
    if item.opname == "FORMAT_VALUE":
        return [Operation(item.opname, item.arg, effect)]
    return [Operation(item.opname, item.argval, effect)]
