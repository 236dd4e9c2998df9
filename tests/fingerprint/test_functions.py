import numpy as np
import pytest

from fuel_stream.fingerprint import describe, differences

# Each defines `f`, and has EDIT where an edit must be noticed.
EDITS = {
    "body": "def f(x): return x + EDIT",
    "lambda": "f = lambda x: x + EDIT",
    "default": "def f(x, k=EDIT): return x + k",
    "keyword default": "def f(x, *, k=EDIT): return x + k",
    "constant": "K = EDIT\ndef f(x): return x + K",
    "table": "T = {'a': [np.array([EDIT])]}\ndef f(x): return T['a']",
    "closure": "f = (lambda k: lambda x: x + k)(EDIT)",
    "computed name": "def g(x): return EDIT\nf = lambda x: globals()[x](x)",
    "evaluated text": "K = EDIT\nf = lambda x: eval(x)",
    "nested code": "K = EDIT\ndef f(x): return [(lambda: K)() for _ in x]",
    "nested closure": "f = (lambda k: lambda x: (lambda: k)())(EDIT)",
    "helper": "def g(x): return x + EDIT\ndef f(x): return g(x)",
    "recursion": "def g(x): return f(x - EDIT)\ndef f(x): return x and g(x)",
    "method": "class C:\n def m(self): return EDIT\ndef f(x): return C().m()",
    "base class": "class B:\n K = EDIT\nclass C(B): pass\nf = lambda x: C.K",
    "property": "class C:\n @property\n def p(self): return EDIT\nc = C()\nf = lambda x: c.p",
    "static method": "class C:\n @staticmethod\n def m(): return EDIT\nf = lambda x: C.m()",
    "bound method": "class C:\n def m(self): return self.k\nc = C()\nc.k = EDIT\nf = c.m",
    "slots": "class C:\n __slots__ = ('__k',)\nf = C()\nf._C__k = EDIT",
    "callable": "class C:\n def __call__(self, x): return EDIT\nf = C()",
    "partial": "f = functools.partial(lambda x, k: x + k, k=EDIT)",
    "partial of a library": "f = functools.partial(np.add, EDIT)",
    "lru_cache": "@functools.lru_cache\ndef f(x): return EDIT",
    "vectorize": "f = np.vectorize(lambda x: EDIT)",
    "singledispatch": "f = functools.singledispatch(id)\nf.register(int, lambda x: EDIT)",
    "library decorator": "import contextlib\n@contextlib.contextmanager\ndef f(): yield EDIT",
    "decorator": "d = lambda g: functools.wraps(g)(lambda x: g(x) + EDIT)\nf = d(np.sum)",
    "decorated": "d = lambda g: lambda x: g(x)\n@d\ndef f(x): return EDIT",
    "function attribute": "def f(x): return f.k\nf.k = EDIT",
    "dataclass": "from dataclasses import *\n@dataclass\nclass C:\n k: int = EDIT\nf = lambda: C()",
    "named tuple": "import typing\nclass C(typing.NamedTuple):\n k: int\nf = C(EDIT)",
    "enum": "import enum\nclass C(enum.Enum):\n A = EDIT\n B = 9\nf = lambda: C.A",
    "dict subclass": "class C(dict): pass\nf = C(a=EDIT)",
    "array subclass": "class C(np.ndarray): pass\nf = np.array([EDIT]).view(C)",
    "class made by a call": "import abc\nf = type('C', (abc.ABC,), {'m': lambda s: EDIT})()",
    "pattern": "import re\nP = re.compile('aEDIT')\nf = P.match",
    "swapped cells": "m = lambda k: lambda: k\na, b = m(EDIT), m(3 - EDIT)\nf = lambda: a() - b()",
    "counter that is read": "n = EDIT\ndef f(x):\n global n\n n += 1\n return n",
    "counter in a walrus": "n = EDIT\ndef f(x):\n global n\n return (n := n + 1)",
    "list that is read": "L = [EDIT]\ndef f(x):\n L.append(x)\n return sum(L)",
    "default changed in place": "def f(x, a=np.array([EDIT])):\n a += x\n return a",
    "own append": "class C:\n def append(s, x): return EDIT\nc = C()\nf = lambda x: c.append(x)",
    "attribute read elsewhere": (
        "class C:\n def m(self): self.n += 1\nc = C()\nc.n = EDIT\nf = lambda: c.n"
    ),
    "attribute of data": "class C:\n def m(s): s.w.append(1)\nf = [C()]\nf[0].w = [EDIT]",
    "attribute read by super": (
        "class B:\n n = EDIT\nclass C(B):\n def m(s):\n  s.n += 1\n  return super().n\nf = C()"
    ),
}


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_an_edit_is_noticed_and_a_reload_is_not(load, source):
    first, again, edited = (describe(load(source.replace("EDIT", n)).f) for n in "112")
    assert first == again
    assert first.unknown == ()
    assert differences(first.facts, edited.facts)


@pytest.mark.parametrize(
    "source",
    [
        "import helpers\ndef f(x): return helpers.g(x)",
        "from helpers import g\ndef f(x): return g(x)",
        "def f(x):\n import helpers\n return helpers.g(x)",
        "def f(x):\n import helpers as h\n return (lambda: h.g(x))()",
        "def f(x):\n from helpers import g as h\n return h(x)",
        "def make():\n import helpers\n return lambda x: helpers.g(x)\nf = make()",
    ],
)
def test_only_what_is_reached_in_another_module_counts(load, source):
    def facts(used, unused):
        helpers = f"K = {used}\nOTHER = {unused}\ndef g(x): return x * K"
        return describe({"mapping": load(source, helpers=helpers).f}).facts

    assert facts(2, 0) == facts(2, 1)
    assert differences(facts(2, 0), facts(3, 0)) == [
        "mapping: constant helpers.K changed from 2 to 3"
    ]


def test_a_module_that_is_passed_around_counts_whole(load):
    source = "import helpers\ndef f(name): return getattr(helpers, name)"
    assert describe(load(source, helpers="A = 1").f) != describe(load(source, helpers="A = 2").f)


def test_comments_docstrings_and_layout_do_not_count(load):
    plain = """
        class C:
            def m(self, a, b): return a + b
        def f(x):
            class Inner: k = None
            try: y = C().m(x, x); z = y
            except KeyError: return None
            return z, Inner
    """
    documented = '''
        # A comment.

        class C:
            """About C."""
            def m(self, a: int, b: int) -> int:
                """About m."""
                return (a +
                        b)

        def f(x):
            """About f."""
            class Inner:
                """About Inner."""
                k = None
            try:
                y = C().m(
                    x,  # Twice.
                    x,
                )
                z = y
            except KeyError:
                return None
            return z, Inner
    '''
    assert describe(load(plain).f) == describe(load(documented).f)


def test_moving_a_statement_out_of_a_try_block_counts(load):
    inside = "def f(g):\n try:\n  g(1)\n  g(2)\n except OSError: pass"
    outside = "def f(g):\n g(1)\n try:\n  g(2)\n except OSError: pass"
    assert describe(load(inside).f) != describe(load(outside).f)


def test_the_edited_function_is_named(load):
    source = "def add_one(x): return x + {}\ndef f(x): return add_one(x)"
    old, new = (describe({"mapping": load(source.format(n)).f}).facts for n in (1, 2))
    assert differences(old, new) == ["mapping: function prep.add_one changed"]


def test_a_notebook_helper_that_is_redefined_is_noticed():
    cells = {"__name__": "__main__"}
    exec("def g(x): return x + 1\ndef f(x): return g(x)", cells)
    before = describe(cells["f"]).facts
    exec("def g(x): return x + 2", cells)
    assert differences(before, describe(cells["f"]).facts) == ["function __main__.g changed"]


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x: np.sum(x)",
        "from numpy import add as f",
        "def f():\n import numpy.linalg as n\n n.inv",
    ],
)
def test_installed_packages_count_by_version(load, source):
    assert describe(load(source).f).facts["package numpy"] == np.__version__


def test_a_neighbour_that_shadows_a_standard_module_is_user_code(load):
    source = "import colorsys\nf = lambda: colorsys.K"
    assert describe(load(source, colorsys="K = 1").f) != describe(load(source, colorsys="K = 2").f)


def test_our_own_functions_and_classes_count_by_name_alone():
    assert describe(differences).facts == {"value": "differences"}
    assert describe(type(describe(1))).facts == {"value": "Description"}


def test_a_long_chain_of_helpers_is_followed_to_its_end(load):
    chain = "".join(f"def f{i + 1}(): return f{i}()\n" for i in range(400))
    old, new = (describe(load(f"f0 = lambda: {n}\n{chain}").f400) for n in (1, 2))
    assert old != new
    assert old.unknown == ()
    assert len(old.facts) < 10
