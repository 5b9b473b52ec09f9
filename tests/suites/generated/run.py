#!/usr/bin/env python3
"""Runs generated programs against a libcuda.so.1, and compares or records what it answers."""

from __future__ import annotations

import argparse
import fnmatch
import importlib
import json
import lzma
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path.insert(0, str(HERE.parent / "behaviour"))

from driver import Case

# The behaviour suite's runner, which has this file's name and comes first on the path.
harness: Any = importlib.import_module("run")

Notes = list[list[Any]]

# Recorded answers that the mock does not give. The driver answers these two as if the node were of
# ctx1, and no other of the same kind.
KNOWN_DIFFERENCES = {
    f"cuGraphExecUpdate_v2(from device: pooled+8 by ctx2 to pooled+0 by {context})"
    for context in ("ctx1", "ctx2")
}


def programs(globs: list[str]) -> dict[str, Case]:
    cases = {}
    for path in sorted((HERE / "subjects").glob("*.py")):
        mix = getattr(importlib.import_module(f"subjects.{path.stem}"), "MIX", None)
        for name in (f"{path.stem}.{seed}" for seed in range(mix.programs if mix else 0)):
            if mix and any(fnmatch.fnmatchcase(name, glob) for glob in globs):
                cases[name] = Case(partial(mix.run, seed=name), "context", None)
    return cases


def renumbered(notes: Notes) -> Notes:
    """Counts only the handles that are noted: whether another is new depends on its address."""
    numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def rename(name: re.Match[str]) -> str:
        seen = numbers[name[1]]
        return f"{name[1]}{seen.setdefault(name[2], len(seen) + 1)}"

    renamed = []
    for note in notes:
        text = json.dumps(note)
        renamed.append(re.sub(r"\b(module|func|kernel|mem|physical|pool)(\d+)\b", rename, text))
        # The default pool is made on demand, and may take a destroyed one's address.
        if destroyed := re.match(r'\["cuMemPoolDestroy\(pool(\d+)\)", "CUDA_SUCCESS', text):
            pools = numbers["pool"]
            pools[f"destroyed {len(pools)}"] = pools.pop(destroyed[1])
    return [json.loads(text) for text in renamed]


def notes_of(outcome: Any) -> Notes:
    notes = [[re.sub(r" #\d+$", "", label), value] for label, value in outcome.notes.items()]
    return renumbered(notes)


def function_of(label: str) -> str | None:
    found = re.search(r"\b(cu\w+)\(", label)
    return found and found[1]


def record(cases: dict[str, Case], options: argparse.Namespace) -> int:
    [(_, identity)] = harness.run_all([("", Case(harness.identify, "init", None))], options)
    runs = defaultdict(list)
    for name, outcome in harness.run_all(2 * list(cases.items()), options):
        runs[name].append(outcome)
    mixes: dict[str, dict[str, Notes]] = defaultdict(dict)
    for name in cases:
        first, second = map(notes_of, runs[name])
        agreed = [a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second))]
        if ending := runs[name][0].died or runs[name][0].error:
            print(f"CUT {name} after {len(agreed)}: {ending}")
        elif first != second:
            print(f"CUT {name}: {first[len(agreed) :][:1]}, then {second[len(agreed) :][:1]}")
        mixes[name.partition(".")[0]][name] = agreed
    for mix, recorded in mixes.items():
        text = json.dumps({"schema": 1, **identity.notes, "programs": recorded})
        (options.into / f"{mix}.json.xz").write_bytes(lzma.compress(text.encode()))
        print(f"{mix}: {sum(map(len, recorded.values()))} notes")
    return 0


def recordings() -> dict[str, Notes]:
    recorded = {}
    for path in sorted((HERE / "recordings").glob("*.json.xz")):
        recorded |= json.loads(lzma.decompress(path.read_bytes()))["programs"]
    return {name: renumbered(notes) for name, notes in recorded.items()}


def differences(expected: Notes, outcome: Any) -> Iterator[tuple[str, str]]:
    """Each difference, as its kind and its text."""
    seen = notes_of(outcome)
    for index, ((label, want), (called, got)) in enumerate(zip(expected, seen)):
        if label != called:
            yield "another call", f"note {index}: expected {label}, got {called}"
            return
        if want != got and label not in KNOWN_DIFFERENCES:
            what = function_of(label) or label.split()[0]
            codes = " ".join(str(value).split()[0] for value in (want, got) if "CUDA" in str(value))
            yield f"{what} {codes}", f"note {index}: {label}: expected {want}, got {got}"
    if len(seen) < len(expected):
        yield "ended early", f"note {len(seen)}: {outcome.died or outcome.error}"


def implemented() -> list[str]:
    """The functions that the mock answers, but for those that wait to be recorded."""
    page = (HERE.parents[2] / "docs/functions.md").read_text()
    names = re.findall(r"`(cu\w+)` \| \S+ \| yes", page)
    unrecorded = (HERE / "unrecorded.txt").read_text().splitlines()
    return [name for name in names if name not in unrecorded]


def never_captured(recorded: dict[str, Notes]) -> list[str]:
    """The implemented functions of which no recording says what they do during a capture."""
    programs = (notes for name, notes in recorded.items() if name.startswith("capture_rules"))
    called = {function_of(label) for notes in programs for label, _ in notes}
    return [name for name in implemented() if name not in called]


def never_called(called: set[str | None]) -> list[str]:
    """The functions that the docs list as implemented, and neither this suite nor its twin calls."""
    for path in (HERE.parent / "behaviour").glob("*/expected.json"):
        cases = json.loads(path.read_text())["cases"].values()
        called |= {function_of(label) for notes in cases for label in notes}
    return [name for name in implemented() if name not in called]


def compare(cases: dict[str, Case], options: argparse.Namespace) -> int:
    recorded = recordings()
    if missing := [name for name in cases if name not in recorded]:
        sys.exit(f"not recorded: {', '.join(missing)}")
    examples: dict[str, list[str]] = defaultdict(list)
    failed = set()
    for name, outcome in harness.run_all(list(cases.items()), options):
        for kind, text in differences(recorded[name], outcome):
            examples[kind].append(f"{name} {text}")
            failed.add(name)
    for _, texts in sorted(examples.items()):
        for text in texts[: options.examples]:
            print(f"FAIL {len(texts)}x {text}")
    calls = Counter(function_of(label) for name in cases for label, _ in recorded[name])
    del calls[None]
    print(f"{calls.total()} calls of {len(calls)} functions")
    untested = [] if options.only else never_called(set(calls))
    if untested:
        print(f"FAIL implemented, but in no recording: {', '.join(untested)}")
    uncaptured = never_captured(recorded)
    if uncaptured:
        print(f"FAIL implemented, but not in capture_rules: {', '.join(uncaptured)}")
    print(f"{len(cases) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed or untested or uncaptured else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--lib", required=True, metavar="PATH", help="the libcuda.so.1 to test")
    add("--only", action="append", metavar="GLOB", help="e.g. 'memory.*'; may be repeated")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="programs at a time")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="per program")
    add("--examples", type=int, default=1, metavar="N", help="of each kind of difference")
    add("--record", action="store_true", help="write the recording of each mix, whole")
    add("--into", type=Path, default=HERE / "recordings", metavar="DIR", help="with --record")
    add("--show", metavar="PROGRAM", help="print one program's recording")
    add("--verbose", action="store_true", help="let the library's own output through")
    options = parser.parse_args()
    if os.path.exists(options.lib):
        options.lib = os.path.abspath(options.lib)
    if options.show:
        for index, (label, value) in enumerate(recordings()[options.show]):
            print(f"{index:4} {label}: {value}")
        return 0
    cases = programs(options.only or ["*"])
    if not cases:
        parser.error("no program is selected")
    return (record if options.record else compare)(cases, options)


if __name__ == "__main__":
    sys.exit(main())
