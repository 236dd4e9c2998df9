"""What a function does with the names it uses, found by running its bytecode on symbols.

Every load of a name counts as a read unless it is shown to be a *tally*: a use that only adds to
the value, such as ``calls.append(x)`` or ``count += 1``. So a pattern that is not understood here
makes a description stricter, never looser.
"""

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from fuel_stream.fingerprint.bytecode import Operation, operations

ADDERS = {"append", "appendleft", "extend", "add", "update"}
_MUTATORS = ADDERS | {
    *("clear", "discard", "fill", "insert", "move_to_end", "pop", "popitem", "popleft", "put"),
    *("remove", "reverse", "rotate", "setdefault", "shuffle", "sort", "subtract"),
}
_CHANGE_THEIR_ARGUMENT = {
    *("next", "setattr", "heappush", "heappop", "heappushpop", "heapreplace"),
    *("insort", "insort_left", "insort_right"),
}
_LOOKUPS = {"get", "index", "items", "keys", "values", "len", "enumerate", "zip"}
_INDEXERS = ("loc", "iloc", "at", "iat", "flat")
_NAMED = ("attribute", "global", "free", "local")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_NO_RESULT = ("POP_", "STORE_", "DELETE_", "END_", "LIST_APPEND", "SET_ADD", "MAP_ADD", "RETURN_")
_NO_CHANGE = {"PRECALL", "GET_ITER", "FORMAT_SIMPLE", "MAKE_CELL", "COPY_FREE_VARS"}


@dataclass(eq=False)
class Expression:
    """A symbolic value. `value` is a name, a constant, an operator or a call's keywords."""

    kind: str
    value: Any = None
    operands: tuple["Expression", ...] = ()
    attribute: "Expression | None" = None  # The attribute that is taken of it straight away.
    key: "Expression | None" = None  # What it is indexed with straight away.
    tally: bool = False
    copied: bool = False

    def attribute_names(self) -> tuple[str, ...]:
        return (self.attribute.value, *self.attribute.attribute_names()) if self.attribute else ()

    def same_place(self, other: "Expression") -> bool:
        return (self.kind, self.value) == (other.kind, other.value) and all(
            map(Expression.same_place, self.operands, other.operands)
        )


@dataclass
class Usage:
    """What a function and the code nested in it do, whatever the order."""

    loads: list[Expression] = field(default_factory=list)  # Of kind global, free or local.
    attributes: list[Expression] = field(default_factory=list)
    # For each code object, in the order of its instructions.
    calls: dict[CodeType, list[Expression]] = field(default_factory=dict)
    changed: list[Expression] = field(default_factory=list)  # Assigned or mutated.
    assigned: dict[str, list[Expression]] = field(default_factory=lambda: defaultdict(list))
    strings: set[str] = field(default_factory=set)
    strings_in_tuples: set[str] = field(default_factory=set)

    @property
    def all_calls(self) -> list[Expression]:
        return [call for calls in self.calls.values() for call in calls]

    @property
    def changed_names(self) -> set[str]:
        """Name the variables and attributes that it visibly assigns or changes."""
        names = set()
        for place in self.changed:
            while place.kind == "item" or (place.kind == "attribute" and place.value in _INDEXERS):
                place = place.operands[0]
            if place.kind in _NAMED:
                names.add(place.value)
        return names

    @property
    def lent_names(self) -> set[str]:
        """Name the variables and attributes that it hands to code which might change them."""
        lent = [value for values in self.assigned.values() for value in values]
        for call in self.all_calls:
            callee, *arguments = call.operands
            is_lookup = type(callee.value) is str and callee.value in _LOOKUPS
            lent += [] if is_lookup else [*arguments, *callee.operands]
        return {each.value for each in lent if each.kind in _NAMED}

    @property
    def keeps_state(self) -> bool:
        """Whether it may put something where its next call finds it."""
        read = {use.value for use in (*self.loads, *self.attributes) if not use.tally}
        for place in self.changed:
            while place.kind == "item":
                place = place.operands[0]
            is_outside = place.kind in ("attribute", "global", "free")
            if is_outside and (place.value in read or not place.tally):
                return True
        return False

    def only_tallies(self, variable: str) -> bool:
        uses = [load.tally for load in self.loads if load.value == variable]
        return bool(uses) and all(uses)

    def changed_attributes(self, variable: str) -> set[str]:
        """Name the attributes of a variable in or under which something changes."""
        names = set()
        for place in self.changed:
            while place.kind in ("attribute", "item"):
                base = place.operands[0]
                if (place.kind, base.kind, base.value) == ("attribute", "local", variable):
                    names.add(place.value)
                place = base
        return names


@functools.lru_cache(maxsize=4096)
def usage(code: CodeType) -> Usage:
    found = Usage()
    _Machine(found, code.co_freevars, code).run()
    return found


_NULL = Expression("null")  # The filler that Python puts beside a callable.


class _Machine:
    """One pass over one code object, with a stack of expressions."""

    def __init__(self, found: Usage, free: tuple[str, ...], code: CodeType) -> None:
        self.found, self.free, self.code = found, free, code
        self.stack: list[Expression] = []
        self.keywords: tuple[str, ...] = ()
        self.calls = found.calls[code] = []

    def run(self) -> None:
        arrivals: dict[int, list[Expression]] = {}
        for index, step in enumerate(operations(self.code)):
            if index in arrivals:
                self.merge(arrivals[index])
            if step.jump_effect is None:
                self.execute(step)
            else:
                arrivals[step.argument] = self.stack[: len(self.stack) + min(step.jump_effect, 0)]
                if step.name == "FOR_ITER":
                    (source,) = self.pop(1)
                    self.stack += [source, Expression("item", None, (source, Expression("other")))]
                else:
                    self.pop(-step.effect)
            if step.name.startswith(_ENDS):
                self.stack = []

    def merge(self, other: list[Expression]) -> None:
        if len(other) != len(self.stack):
            self.stack = self.stack or list(other)
            return
        self.stack = [
            a if a is b else Expression("either", None, (a, b))
            for a, b in zip(self.stack, other, strict=True)
        ]

    def pop(self, count: int) -> list[Expression]:
        taken = [self.stack.pop() if self.stack else Expression("other") for _ in range(count)]
        return taken[::-1]

    def push(self, kind: str, value: Any = None, operands: int = 0) -> Expression:
        made = Expression(kind, value, tuple(self.pop(operands)))
        self.stack.append(made)
        return made

    def execute(self, step: Operation) -> None:
        name, argument, effect, _ = step
        if name in _NO_CHANGE or (name == "FORMAT_VALUE" and not argument):
            return
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self.constant(argument)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            (base,) = self.pop(1)
            base.attribute = Expression("attribute", argument, (base,))
            self.found.attributes.append(base.attribute)
            self.stack += [*[_NULL] * effect, base.attribute]
        elif name == "LOAD_SUPER_ATTR":
            self.pop(3)
            self.stack += [_NULL] * (effect + 2)
            self.found.attributes.append(self.push("other", argument))
        elif name.startswith("LOAD_") and (variable := self.variable(name, argument)):
            self.found.loads.append(variable)
            self.pop(1 - effect)
            self.stack += [*[_NULL] * (effect - 1), variable]
        elif name.startswith(("STORE_", "DELETE_")):
            self.store(step)
        elif name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            self.call(step)
        elif name == "KW_NAMES":
            self.keywords = argument
        elif name == "PUSH_NULL":
            self.stack.append(_NULL)
        elif name == "COPY":
            taken = self.pop(argument)
            taken[0].copied = True
            self.stack += [*taken, taken[0]]
        elif name == "SWAP":
            taken = self.pop(argument)
            self.stack += [taken[-1], *taken[1:-1], taken[0]]
        elif name == "IMPORT_NAME":
            level, names = self.pop(2)
            self.push("import", (argument, level.value, names.value))
        elif name == "IMPORT_FROM":
            (module,) = self.pop(1)
            self.stack += [module, Expression("attribute", argument, (module,))]
        elif name == "BINARY_SUBSCR" or (name, argument) == ("BINARY_OP", "[]"):
            base, key = self.push("item", None, 2).operands
            base.key = key
        elif name == "BINARY_OP":
            self.push("binary", argument, 2)
        elif name in ("BUILD_STRING", "BUILD_TUPLE", "BUILD_LIST"):
            self.push("text" if name == "BUILD_STRING" else "sequence", None, argument)
        elif name == "UNPACK_SEQUENCE":
            (source,) = self.pop(1)
            self.stack += [Expression("item", None, (source, Expression("other")))] * argument
        elif name.startswith(_NO_RESULT):
            self.pop(-effect)
        else:
            self.pop(1 - effect)
            self.stack += [Expression("other") for _ in range(max(effect, 1))]

    def constant(self, value: object) -> None:
        self.push("constant", value)
        if isinstance(value, CodeType):
            _Machine(self.found, self.free, value).run()
        elif isinstance(value, str):
            self.found.strings.add(value)
        elif isinstance(value, tuple | frozenset):
            self.found.strings_in_tuples.update(item for item in value if isinstance(item, str))

    def variable(self, operation: str, name: str) -> Expression | None:
        if operation.endswith(("_GLOBAL", "_GLOBALS", "_NAME")):
            return Expression("global", name)
        if operation.endswith("DEREF"):
            return Expression("free" if name in self.free else "local", name)
        # A fast load of a cell only hands it to nested code.
        if "_FAST" in operation and name not in self.code.co_freevars + self.code.co_cellvars:
            return Expression("local", name)
        return None

    def store(self, step: Operation) -> None:
        taken = self.pop(-step.effect)
        value = taken.pop(0) if step.name.startswith("STORE_") else Expression("other")
        if step.name.endswith("_ATTR"):
            place = Expression("attribute", step.argument, tuple(taken))
        elif step.name.endswith(("_SUBSCR", "_SLICE")):
            place = Expression("item", None, tuple(taken[:2]))
            _mark_tally(place)
        else:
            place = self.variable(step.name, step.argument) or Expression("other")
            self.found.assigned[step.argument].append(value)
        self.found.changed.append(place)
        if value.kind == "binary" and value.value in ("+", "+=", "-=") and not value.copied:
            old = value.operands[0]
            if old.kind == "call" and old.operands[0].value == "get":
                old = Expression("item", None, (*old.operands[0].operands, *old.operands[1:2]))
            # Adding in place to a parameter changes the caller's array, which may be returned.
            if old.same_place(place) and old.kind != "local":
                _mark_tally(old)

    def call(self, step: Operation) -> None:
        if step.name == "CALL_FUNCTION_EX":
            function, *rest = [e for e in self.pop(1 - step.effect) if e is not _NULL]
            arguments = list(rest[0].operands) if rest and rest[0].kind == "sequence" else []
            arguments.append(Expression("other"))
        else:
            if step.name == "CALL_KW":
                self.keywords = self.pop(1)[0].value or ()
            function, *arguments = [e for e in self.pop(step.argument + 2) if e is not _NULL]
        made = Expression("call", self.keywords, (function, *arguments))
        self.keywords = ()
        self.stack.append(made)
        self.calls.append(made)
        if function.kind == "other" and len(arguments) == 1:
            self.found.assigned[".0"].append(arguments[0])  # What a comprehension runs over.
        if arguments and type(function.value) is str and function.value in _CHANGE_THEIR_ARGUMENT:
            self.found.changed.append(arguments[0])
        if function.kind == "attribute" and function.value in _MUTATORS:
            (target,) = function.operands
            self.found.changed.append(target)
            # The type of an item is not checked later, and only lists have these two methods.
            if function.value in (("append", "extend") if target.kind == "item" else ADDERS):
                _mark_tally(target)


def _mark_tally(place: Expression) -> None:
    while place.kind == "item":
        place = place.operands[0]
    place.tally = True
