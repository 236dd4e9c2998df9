"""Copies of compiled code that show the arguments of some calls to a probe.

Python has no hook for this. A profiler sees no argument of a C function, and ``sys.monitoring``,
from 3.12 on, only the first. So the copy tests ``(arguments) in probe`` before the call, which
adds no frame and changes no value, line number or traceback. The probe is looked up in a
global, since ``torch.compile`` reads this code too, and accepts no object as a constant.
"""

import inspect
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from fuel_stream.fingerprint.bytecode import Original

_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}
# Nothing may come between these and their call.
_PREFIXES = {"KW_NAMES", "PRECALL"}
# The global whose attributes are the probes.
PROBES = "__fuel_stream_probes__"


def with_probes(
    code: CodeType,
    for_call: Callable[[CodeType, int], str | None],
    for_attribute: Callable[[str], str | None],
    for_yield: str | None,
) -> CodeType:
    """Return a copy of some code and of the code nested in it; `code` itself if it needs no probe.

    Parameters
    ----------
    for_call
        Takes a code object and the number of a call in it. The probe that it names is shown the
        arguments.
    for_attribute
        Takes an attribute's name. Its probe is shown the object whose attribute is loaded.
    for_yield
        The probe that is shown the items of generator expressions.
    """
    copy = _rewritten(code, for_call, for_attribute, for_yield)
    return code if copy is code else copy.replace(co_consts=(*copy.co_consts, Original(code)))


def _rewritten(code: CodeType, for_call: Any, for_attribute: Any, for_yield: Any) -> CodeType:
    from bytecode import Bytecode, Instr

    steps = Bytecode.from_code(code)
    result: list[Any] = []
    calls, has_changed = 0, False
    for step in steps:
        name, probe, depths = getattr(step, "name", ""), None, range(1, 0, -1)
        argument: Any = step.arg if isinstance(step, Instr) else None
        if name in _CALLS:
            probe, depths, calls = for_call(code, calls), _depths(name, argument), calls + 1
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            probe = for_attribute(argument if isinstance(argument, str) else argument[1])
        elif name == "YIELD_VALUE" and code.co_name == "<genexpr>":
            probe = for_yield if code.co_flags & inspect.CO_GENERATOR else None
        elif name == "LOAD_CONST" and isinstance(argument, CodeType):
            step.arg = inner = _rewritten(argument, for_call, for_attribute, for_yield)  # type: ignore[union-attr]
            has_changed |= inner is not argument
        if probe is not None and depths:
            place, has_changed = len(result), True
            while getattr(result[place - 1], "name", "") in _PREFIXES:
                place -= 1
            added: list[Any] = [
                # Each copy pushes the next value down to the same depth.
                *[("COPY", depths[0])] * len(depths),
                *(("BUILD_TUPLE", len(depths)), ("LOAD_GLOBAL", (False, PROBES))),
                ("LOAD_ATTR", (False, probe) if sys.version_info >= (3, 12) else probe),
                *(("CONTAINS_OP", 0), ("POP_TOP",)),
            ]
            result[place:place] = [Instr(*each, location=step.location) for each in added]  # type: ignore[union-attr]
        result.append(step)
    if not has_changed:
        return code
    steps[:] = result
    return steps.to_code()


def _depths(call: str, argument: Any) -> range:
    """Say how deep in the stack a call's arguments lie."""
    if call == "CALL":
        return range(argument, 0, -1)
    if call == "CALL_KW":  # The keywords' names are on top.
        return range(argument + 1, 1, -1)
    # The tuple of arguments, then the dict of keywords, whose place newer Pythons may leave empty.
    return range(2, 1, -1) if sys.version_info >= (3, 14) else range(1 + (argument & 1), 0, -1)
