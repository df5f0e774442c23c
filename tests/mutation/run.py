"""Mutation testing: break the core in one small way at a time, in a copy of the tree, and see whether a test notices.

It lists the survivors, and exits with 1 if fewer than 95% of an area's mutants are killed. It needs `fork`.
"""

import argparse
import gc
import importlib
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
if __name__ == "__main__":
    sys.path[0] = str(ROOT)

from tests.mutation.mutants import mutants  # noqa: E402
from tests.mutation.trials import Importing, Survey, Swapping, collect, forked, import_core  # noqa: E402

PASS_MARK = 0.95
SURVIVORS = ROOT / ".pytest_cache/survivors.json"  # by file, as of the latest run that tried it
WHOLE = None

# area: the definitions to mutate in the files of the core, and the files of tests/core, the likeliest killer first
AREAS = {
    "negotiation": (
        {"client/negotiation/*.py": WHOLE},
        [
            *("test_negotiation.py", "test_workarounds.py", "test_negotiation_table.py", "test_description.py"),
            *("test_recovery.py", "test_diagnosis.py", "test_redaction.py", "test_questions.py", "test_extensions.py"),
            *("test_minimal_meta.py", "bindings/test_http_negotiation.py", "bindings/test_sse.py"),
        ],
    ),
    "redirects": ({"http/redirects/*.py": WHOLE}, ["bindings/test_redirects.py"]),
    "inputs": (
        {"client/input_required/*.py": WHOLE, "client/calls.py": {"resolve"}},
        [
            *("test_questions.py", "test_inputs.py", "test_tasks.py", "test_extensions.py", "test_deadlines.py"),
            *("test_callers_faults.py", "test_odd_replies.py", "test_verbs.py"),
        ],
    ),
    "gating": (
        {
            "client/version_gating/*.py": WHOLE,
            "client/calls.py": {"notify"},
            "client/connection.py": {"method", "offers"},
            "protocol/revisions.py": {"Span"},
            "models/codec/rules.py": {"exists"},
            "models/codec/unstructuring.py": {"union", "_fitted", "_is_vital"},
            "models/codec/auditing.py": WHOLE,
        },
        [
            *("test_verbs.py", "test_gating.py", "test_methods.py", "test_codec.py", "test_models.py"),
            *("test_deadlines.py", "test_questions.py", "test_extensions.py", "test_recovery.py", "test_tasks.py"),
            *("test_inputs.py", "test_minimal_meta.py", "test_odd_replies.py"),
            *("test_callers_faults.py", "test_pages.py"),
        ],
    ),
}


def files_of(area, root):
    """{name: (path, the definitions to mutate)}"""
    core, found = root / "core/sansmcp_core", {}
    for pattern, wanted in AREAS[area][0].items():
        paths = sorted(path for path in core.glob(pattern) if path.name != "__init__.py")
        assert paths, f"No file is {pattern}"
        found |= {path.relative_to(core).as_posix(): (path, wanted) for path in paths}
    return found


def try_mutants(files, tests, is_chosen):
    """(file, function and change, whether it was killed) for each chosen mutant."""
    survey = Survey(tests, [path for path, _ in files.values()])

    def verdicts(trial, on_import):
        for name, (path, wanted) in files.items():
            kills = trial(survey, path).kills
            for mutant in mutants(path.read_text(encoding="utf-8"), wanted):
                what = f"{mutant.function or 'top level'}: {mutant.change}"
                if survey.runs_on_import(path, mutant) == on_import and is_chosen(name, what):
                    if not (killed := kills(mutant)):
                        print(f"survived {name}:{mutant.line} {what}", file=sys.__stdout__, flush=True)
                    yield name, what, killed

    def by_swapping(finish):
        import_core()
        gc.disable()  # each fork is brief, and a collection would copy all its pages
        collect(tests, lambda items: finish(list(verdicts(partial(Swapping, items=items), on_import=False))))

    return [*forked(by_swapping), *verdicts(Importing, on_import=True)]


def passes(area, root, options):
    files = {name: each for name, each in files_of(area, root).items() if name.endswith(tuple(options.file or [""]))}
    if not files:
        return True
    known = json.loads(SURVIVORS.read_text(encoding="utf-8")) if SURVIVORS.exists() else {}
    last = known.setdefault(area, {})
    verdicts = try_mutants(
        files, AREAS[area][1], lambda name, what: not options.survivors or what in last.get(name, ())
    )
    last |= {name: [what for file, what, killed in verdicts if file == name and not killed] for name in files}
    SURVIVORS.parent.mkdir(exist_ok=True)
    SURVIVORS.write_text(json.dumps(known), encoding="utf-8")
    killed, total = sum(killed for *_, killed in verdicts), len(verdicts)
    if options.survivors or options.file:  # a part says nothing of the mark
        print(f"{area}, in part: {killed}/{total} killed", flush=True)
        return True
    print(f"{area}: {killed}/{total} killed ({killed / total:.1%})", flush=True)
    return killed / total >= PASS_MARK


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"{', '.join(AREAS)}; all by default")
    parser.add_argument("--file", action="append", help="only the files whose path ends so")
    parser.add_argument("--survivors", action="store_true", help="only the mutants that survived last time")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"no area {unknown.pop()}")
    for name in ("attrs", "cattrs", "h11", "hypothesis.strategies", "jsonschema"):
        importlib.import_module(name)  # once, ahead of every fork
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.dont_write_bytecode = False  # the first fork compiles the copy for all the rest
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        # The score must hold for anyone, so neither outside data nor installed schemas help.
        os.environ.pop("SANSMCP_SPEC_DATA", None)
        os.environ["XDG_CACHE_HOME"] = scratch
        for part in ("core", "adapters", "tests"):
            shutil.copytree(ROOT / part, root / part, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", root)
        os.chdir(root)
        sys.path[:1] = [str(root / part) for part in ("", "core", "adapters")]
        del sys.modules["tests"]  # so that the tests' helpers come from the copy
        passed = [passes(area, root, options) for area in options.areas or AREAS]
        os.chdir(ROOT)
    spent = os.times()
    print(f"{sum(spent[:4]):.0f} s of CPU")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
