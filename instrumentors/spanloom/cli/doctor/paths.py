"""Checks the `[trace]` paths by reading their source. Importing it could start the application."""

from __future__ import annotations

import os
import symtable
import sys
import tokenize
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import msgspec

from spanloom.cli.doctor.findings import Findings
from spanloom.config.sections import Traced

FOUND, UNKNOWN, MISSING = "found", "not checked", "missing"


def check_paths(traced: Traced, findings: Findings) -> list[dict[str, Any]]:
    reports = []
    for kind, paths in msgspec.structs.asdict(traced).items():
        for path in paths:
            status, reason = _check(path)
            reports.append({"path": path, "kind": kind, "status": status, "reason": reason})
            if status == MISSING:
                findings.problems.append(f"{path} in [trace] is not traced: {reason}")
    return reports


def _check(path: str) -> tuple[str, str | None]:
    module, _, name = path.partition(":")
    if not all(part.isidentifier() for part in name.split(".")) or not all(module.split(".")):
        return MISSING, "it is not of the form module:name"
    if module == "__main__":
        return UNKNOWN, "it depends on the script that is started"
    spec = _find(module)
    if spec is None:
        return MISSING, f"there is no module {module} in this directory or on the Python path"
    if spec.origin is None or not spec.origin.endswith(".py"):
        return UNKNOWN, "the module has no source"
    try:
        with tokenize.open(spec.origin) as file:
            source = file.read()
        return _look_up(symtable.symtable(source, spec.origin, "exec"), name.split("."), "import *" in source)
    except (OSError, SyntaxError, ValueError) as error:
        return MISSING, f"its source cannot be read: {error}"


def _find(module: str) -> ModuleSpec | None:
    top, *rest = module.split(".")
    # `find_spec` also knows editable installs. For a top-level name it imports nothing.
    spec = PathFinder.find_spec(top, [os.getcwd(), *sys.path]) or find_spec(top)
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return spec


def _look_up(scope: symtable.SymbolTable, names: list[str], has_star_import: bool) -> tuple[str, str | None]:
    bound = {symbol.get_name() for symbol in scope.get_symbols() if _is_bound(symbol)}
    if names[0] not in bound:
        if has_star_import or "__getattr__" in bound:
            return UNKNOWN, "the module's names are only known when it runs"
        return MISSING, "the module has no such name"
    for owner, name in pairwise(names):
        inner = [child for child in scope.get_children() if child.get_name() == owner]
        if not inner or name not in inner[-1].get_identifiers():
            return UNKNOWN, f"{name} is not defined there, but may be inherited or set later"
        scope = inner[-1]
    return FOUND, None


def _is_bound(symbol: symtable.Symbol) -> bool:
    return symbol.is_assigned() or symbol.is_imported() or symbol.is_declared_global()
