"""``fuel-stream info``: gathers the facts once, and prints them as JSON or for people."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any, TypeAlias

from fuel_stream.cli.contents import Contents, open_contents, size_of
from fuel_stream.cli.terminal import say, say_table, size_in_words
from fuel_stream.core.failures import Skipped
from fuel_stream.core.spec import SourceSpec, Spec, declared_spec, dtype_name
from fuel_stream.core.tables import counted
from fuel_stream.exceptions import IncompleteStoreError
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.opening import absolute_location, store_location
from fuel_stream.storage.staging import SUFFIX, BaseStaging

Facts: TypeAlias = dict[str, Any]

_MOST_ATTR_CHARACTERS = 200
_MOST_FAILURES = 20
_MOST_NAMES = 8


def info(options: Namespace) -> int:
    location = absolute_location(options.path)
    try:
        contents = open_contents(location, options.allow_pickle, options.storage_options)
    except IncompleteStoreError:
        contents, location = None, location.removesuffix(SUFFIX)
    facts: Facts = {"path": location, "complete": contents is not None}
    if contents is not None:
        facts.update(_finished(contents))
    staging = store_location(location, options.storage_options).staging()
    facts["unfinished"] = _unfinished(staging) if contents is None or staging.has_commit else None
    if options.json:
        print(json.dumps(facts, indent=2, default=_spec_facts))
    else:
        _print(facts)
    return 0


def _spec_facts(spec: SourceSpec) -> Facts:
    dtype = None if spec.dtype is None else dtype_name(spec.dtype)
    return {**vars(spec), "dtype": dtype}


def _finished(contents: Contents) -> Facts:
    manifest = contents.store.manifest if contents.store else None
    return {
        "format": contents.format,
        "compression": manifest.compression if manifest else None,
        "bytes": contents.size(),
        "splits": {
            name: {
                "examples": dataset.length_if_known,
                "batches": contents.batches_in(name),
                "sources": declared_spec(dataset),
                **_partition_facts(contents.partitions_in(name)),
                **_failure_facts(contents.failures_in(name)),
            }
            for name, dataset in contents.splits.items()
        },
        "attrs": contents.attrs,
        "pipelines": _pipelines(manifest) if manifest else [],
    }


def _partition_facts(count: int | None) -> Facts:
    return {} if count is None else {"partitions": count}


def _failure_facts(failures: list[Skipped]) -> Facts:
    return {"failures": [failure._asdict() for failure in failures]} if failures else {}


def _pipelines(manifest: Manifest) -> list[Facts]:
    return [
        {
            "fingerprint": pipeline["fingerprint"],
            "stages": {
                name: [entry["stage"] for entry in chain]
                for name, chain in pipeline["splits"].items()
            },
        }
        for pipeline in manifest.pipelines
    ]


def _unfinished(staging: BaseStaging) -> Facts:
    size = size_of(staging.folder) if isinstance(staging.folder, Path) else None
    facts: Facts = {"folder": str(staging.folder), "bytes": size, "splits": {}}
    try:
        journal = staging.read_journal()
    except ValueError as problem:
        return {**facts, "progress": f"nothing that can be used, as {problem}", "pipelines": []}
    if journal is None:
        return {**facts, "progress": "nothing yet", "pipelines": []}
    manifest = journal.manifest
    splits = {
        name: {
            "examples": split.examples,
            "batches": split.items if split.batched else None,
            "expected_items": journal.job.get("expected", {}).get(name),
            "sources": Spec({source: manifest.spec(name, source) for source in split.parts}),
        }
        for name, split in manifest.splits.items()
    }
    pipelines = _pipelines(manifest)
    return {**facts, "splits": splits, "progress": journal.progress, "pipelines": pipelines}


def _print(facts: Facts) -> None:
    say(facts["path"])
    if facts["complete"]:
        compression = f" with {facts['compression']}" if facts["compression"] else ""
        say(f"{facts['format']}{compression}, {size_in_words(facts['bytes'])}")
        _print_splits(facts)
        if facts["attrs"]:
            say()
            say("attrs")
            say_table([(key, _shortened(value)) for key, value in facts["attrs"].items()], "  ")
    if unfinished := facts["unfinished"]:
        say()
        say(f"An unfinished save has committed {unfinished['progress']}.")
        size = "" if unfinished["bytes"] is None else f", {size_in_words(unfinished['bytes'])}"
        say(f"It is staged in {unfinished['folder']}{size}.")
        say("If it is not still running, the same call or command resumes it.")
        _print_splits(unfinished)


def _print_splits(facts: Facts) -> None:
    for name, split in facts["splits"].items():
        counts = [counted(split["examples"], "example")] if split["examples"] is not None else []
        if split["batches"] is not None:
            counts.append(counted(split["batches"], "batch", "batches"))
        stored = (
            f", in {counted(split['partitions'], 'partition')}" if "partitions" in split else ""
        )
        say()
        say(f"{name}: {' in '.join(counts)}{stored}")
        say_table(split["sources"].table_rows(), "  ")
        _print_names(split["sources"])
        makers = [pipeline for pipeline in facts["pipelines"] if name in pipeline["stages"]]
        for number, pipeline in enumerate(makers):
            chain, mark = " > ".join(pipeline["stages"][name]), pipeline["fingerprint"]
            vouched = "" if mark is None else f", with fingerprint {mark!r}"
            say(f"  {'added to' if number else 'made'} by {chain}{vouched}")
        _print_failures(split.get("failures", []))


def _print_names(spec: Spec) -> None:
    for source, own in spec.items():
        for names, *nouns in (
            (own.categories, "category", "categories"),
            (own.var_names, "column"),
        ):
            if names:
                shown = ", ".join(map(str, names[:_MOST_NAMES]))
                more = ", ... (--json gives them all)" * (len(names) > _MOST_NAMES)
                say(f"  {source} has {counted(len(names), *nouns)}: {shown}{more}")


def _print_failures(failures: list[Facts]) -> None:
    if failures:
        say(f"  skipped {counted(len(failures), 'example')}")
    for failure in failures[:_MOST_FAILURES]:
        say(f"    {failure['where']}, in {failure['stage']}: {failure['error']}")
    if len(failures) > _MOST_FAILURES:
        say(f"    and {len(failures) - _MOST_FAILURES} more (--json gives them all)")


def _shortened(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= _MOST_ATTR_CHARACTERS:
        return text
    return f"{text[:_MOST_ATTR_CHARACTERS]}... (--json gives it whole)"
