"""A type's name says which type it is, wherever in the package it is met."""

import ast
import re
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "bodeb"


def types_in(code):
    """Its classes and type aliases."""
    for node in ast.parse(code).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            if re.fullmatch(r"_?[A-Z][a-z]\w*", name):
                yield name


def test_no_type_name_is_used_twice():
    homes = defaultdict(list)
    for path in sorted(SOURCE.rglob("*.py")):
        for name in types_in(path.read_text(encoding="utf-8")):
            homes[name.lstrip("_")].append(path.relative_to(SOURCE).as_posix())
    assert "BodebError" in homes
    assert {name: paths for name, paths in homes.items() if paths[1:]} == {}
