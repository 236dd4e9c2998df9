"""Pins the names and signatures of the modules in the reference, so that a break is a decision.

To accept a change: python -m tests.test_public_api
"""

import difflib
import importlib
import inspect
import re
from pathlib import Path

import pytest

PIN = Path(__file__).with_name("public_api.txt")
HEADING = "# The public API. To write it again: python -m tests.test_public_api"
REFERENCE = "".join(page.read_text() for page in PIN.parents[1].glob("docs/api/*.md"))
MODULES = sorted(re.findall(r"^::: (\S+)$", REFERENCE, re.MULTILINE))
PROTOCOLS = {
    "__add__",
    "__call__",
    "__getitem__",
    "__getitems__",
    "__iter__",
    "__len__",
    "__next__",
}

# The engine's own protocol, which is no promise.
ARCHITECTURE = (PIN.parents[1] / "docs/architecture.md").read_text()
ENGINE = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\| `[^|]*", ARCHITECTURE, re.M))))
ENGINE -= {"stateless", "transform_spec"}
PINNED_ENGINE = """
block_reader calls_per_request can_seek carried_state check_rows_exist claims_stateless
compute_item delegate derived_spec describe_origin discard_read_ahead example_step
first_epoch_state get_data_override get_epoch_state get_padded get_spans get_stage_state
gives_copies has_own_epochs is_rowwise item_origins length_if_known lengths_in_source origins
placements position prefetch_rows reads_windows request requests_sizes restart retries_batches_of
row_keys rows_that_succeed runs_stages_elsewhere sampler_name seek set_epoch_state set_stage_state
should_skip skip stage_axis_labels stage_digest stage_failures stage_inputs stage_is_batched
stage_key stage_kind stage_prepare stage_progress stage_seed stage_title stage_watch start_prefetch
stated_counts stated_spec stop_workers stored_block_rows takes_arrays takes_rows tell users_code
usual_row_bytes watch with_names
"""


def exports(module_name):
    module = importlib.import_module(module_name)
    return {name: getattr(module, name) for name in sorted(module.__all__)}


def signature(function):
    """Leave out the annotations, which Python and NumPy spell differently in each release."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    text = re.sub(r"<class '(.*?)'>", r"\1", str(inspect.Signature(parameters)))
    return re.sub(r"<[^<>]* at 0x\w+>", "...", text)


def members(cls):
    """Describe what a class offers, with what it inherits from classes of ours."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("fuel_stream")]
    for name in sorted({name for base in ours for name in vars(base)}):
        if (name.startswith("_") and name not in PROTOCOLS) or name in ENGINE:
            continue
        value = inspect.getattr_static(cls, name)
        if inspect.isroutine(value) and not hasattr(cls, name):
            continue  # It only raises, with advice.
        if not inspect.isroutine(value) or not callable(getattr(cls, name)):
            yield name + " (read-only)" * (isinstance(value, property) and value.fset is None)
        else:
            yield name + signature(getattr(cls, name))


def describe_class(name, cls, public):
    """List what the class adds to its public bases, or changes."""
    known = [base for base in cls.__mro__[1:] if base in public or issubclass(base, Exception)]
    bases = [b for b in known if not any(o is not b and issubclass(o, b) for o in known)]
    inherited = {member for base in bases for member in members(base)}
    takes = signature(cls.__init__) if inspect.isfunction(cls.__init__) else ""
    parents = f" extends {', '.join(base.__name__ for base in bases)}" if bases else ""
    yield f"  class {name}{takes}{parents}"
    yield from (f"    .{member}" for member in members(cls) if member not in inherited)


def describe(module_name):
    # PyTorch may not be installed, and nothing builds on its adapter.
    others = [name for name in MODULES if name != "fuel_stream.pytorch"]
    public = [value for name in others for value in exports(name).values()]
    lines = [module_name]
    for name, value in exports(module_name).items():
        if inspect.isclass(value):
            lines.extend(describe_class(name, value, public))
        else:
            lines.append(f"  def {name}{signature(value)}" if callable(value) else f"  {name}")
    return lines


def pinned():
    sections = [text.splitlines() for text in PIN.read_text().split("\n\n")[1:]]
    return {lines[0]: lines for lines in sections}


def test_the_engines_protocol_is_as_pinned():
    """A capability is a dataset or a stage, so a new member should be a decision."""
    assert sorted(ENGINE) == PINNED_ENGINE.split()
    values = [value for name in MODULES if "torch" not in name for value in exports(name).values()]
    assert ENGINE.issubset(name for value in filter(inspect.isclass, values) for name in dir(value))


def test_the_reference_has_the_pinned_modules():
    assert list(pinned()) == MODULES


@pytest.mark.parametrize("module_name", MODULES)
def test_names_and_signatures_are_as_pinned(module_name):
    if module_name == "fuel_stream.pytorch":
        pytest.importorskip("torch")
    old, new = pinned()[module_name], describe(module_name)
    if changes := list(difflib.unified_diff(old, new, "pinned", "now", lineterm="")):
        advice = "If the change is meant, run: python -m tests.test_public_api"
        pytest.fail("\n".join([*changes, advice]), pytrace=False)


if __name__ == "__main__":
    PIN.write_text("\n\n".join([HEADING, *("\n".join(describe(name)) for name in MODULES)]) + "\n")
