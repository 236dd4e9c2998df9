import json
import os
import subprocess
import sys
from pathlib import Path

import fuel_stream
from fuel_stream.fingerprint import differences

PREP = """
import abc, dataclasses, enum, logging

class Colour(enum.Enum):
    RED, GREEN, BLUE = "rgb"

@dataclasses.dataclass(frozen=True)
class Word(abc.ABC):
    text: str
    tags: tuple = dataclasses.field(default_factory=tuple)

def even(n): return n == 0 or odd(n - 1)
def odd(n): return n != 0 and even(n - 1)

SETS = [set("abcdef"), set(Colour), {Word(w) for w in "abcdef"}, {even, odd, len}, object()]
log = logging.getLogger(__name__)

def add_one(x):
    with open("calls.log", "a") as calls:
        calls.write(".")
    log.debug("%s", SETS)
    return x + 1 if x not in {"a", "b", "c", "d"} else None
"""
MAIN = """
import json, sys
from fuel_stream.fingerprint import describe
assert "xxhash" not in sys.modules
import prep
value = {"mapping": lambda x: prep.add_one(x), "tags": frozenset("abcdef")}
deep, shallow = describe(value), describe(value, deep=False)
prep.add_one(1)
print(json.dumps([deep.facts, deep.unknown, shallow.facts]))
"""


def describe_in_child(hash_seed):
    root = str(Path(fuel_stream.__file__).parents[1])
    environment = {**os.environ, "PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": root}
    command = [sys.executable, "-B", "-c", MAIN]
    return json.loads(subprocess.check_output(command, env=environment))


def test_every_process_gives_the_same_description_until_an_edit(load):
    load(PREP)
    facts, unknown, shallow = describe_in_child(1)
    assert unknown == []
    assert describe_in_child(2) == [facts, [], shallow]
    load(PREP.replace("x + 1", "x + 2"))
    assert differences(facts, describe_in_child(3)[0]) == ["mapping: function prep.add_one changed"]
