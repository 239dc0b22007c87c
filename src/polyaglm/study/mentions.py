"""Following the names that code mentions to the package files that define them.

Reading a constant or a class attribute runs no code in the file that defines it, so watching a job cannot see that
dependency. It is found here, from the source text.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from polyaglm.runtime.sources import absolute, locate

type Name = tuple[str, ...]  # `sites.FEW_OUTPUTS` is ("sites", "FEW_OUTPUTS"), and () stands for a whole module
type Mention = tuple[Path, Name]  # a name, and the file in which it is looked up

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Module(NamedTuple):
    statements: list[ast.stmt]
    imports: dict[str, list[Name]]  # the full names that each imported name may stand for
    values: dict[str, list[ast.stmt]]  # the statements that define each constant and class


def _dotted(node: ast.AST) -> Name | None:
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return (*owner, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else None


def _names(node: ast.AST) -> Iterator[Name]:
    """The names in a piece of code. Annotations change no result, and a class's methods count only if they ran."""
    if name := _dotted(node):
        yield name
        return
    annotations = [getattr(node, field, None) for field in ("annotation", "returns")]
    for child in ast.iter_child_nodes(node):
        if child not in annotations and not (isinstance(node, ast.ClassDef) and isinstance(child, FUNCTIONS)):
            yield from _names(child)


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, FUNCTIONS):
        return set()
    if isinstance(statement, ast.ClassDef):
        return {statement.name}
    return {each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _imported_by(node: ast.AST, file: Path) -> Iterator[tuple[str, Name]]:
    """Each name that an import statement binds, and the full name that it stands for."""
    if isinstance(node, ast.ImportFrom):
        module = absolute("." * node.level + (node.module or ""), file)
        for each in node.names:
            yield each.asname or each.name, (*module, each.name)
    elif isinstance(node, ast.Import):
        for each in node.names:
            parts = tuple(each.name.split("."))
            yield (each.asname, parts) if each.asname else (parts[0], parts[:1])


@cache
def _module(file: Path) -> Module:
    stub = file.with_suffix(".pyi")  # where lazy imports are listed
    trees = [ast.parse(each.read_bytes()) for each in ([file, stub] if stub.is_file() else [file])]
    module = Module(trees[0].body, defaultdict(list), defaultdict(list))
    for node in (node for tree in trees for node in ast.walk(tree)):
        for name, full in _imported_by(node, file):
            if full[0] == "polyaglm":
                module.imports[name].append(full)
    for statement in module.statements:
        for name in _defined_by(statement):
            module.values[name].append(statement)
    return module


def _holding(statements: list[ast.stmt], line: int) -> Iterator[ast.stmt]:
    """The statement at a line, and the method there if that is a class."""
    for statement in statements:
        first = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])])
        if first <= line <= (statement.end_lineno or first):
            yield statement
            if isinstance(statement, ast.ClassDef):
                yield from _holding(statement.body, line)


def _only_defines(statement: ast.stmt) -> bool:
    """False for a statement that may act on something else, such as one that sets matplotlib's style."""
    match statement:
        case ast.Assign(targets=targets):
            return all(isinstance(each, ast.Name) for target in targets for each in getattr(target, "elts", [target]))
        case ast.Expr(value=ast.Constant()) | ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=[]):
            return True
    return isinstance(statement, (*FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom, ast.AnnAssign, ast.TypeAlias))


def _mentions(file: Path, statements: Iterable[ast.stmt]) -> list[Mention]:
    return [(file, name) for statement in statements for name in _names(statement)]


def in_function(file: Path, line: int) -> list[Mention]:
    """What the function that starts at this line mentions."""
    return _mentions(file, _holding(_module(file).statements, line))


def on_import(file: Path) -> list[Mention]:
    """What a module mentions in the statements that act when it is imported."""
    return _mentions(file, (each for each in _module(file).statements if not _only_defines(each)))


def in_script(file: Path) -> list[Mention]:
    """What a script or a notebook mentions anywhere."""
    statements = _module(file).statements
    methods = [node for each in statements for node in ast.walk(each) if isinstance(node, FUNCTIONS)]
    return _mentions(file, [*statements, *methods])


def _is_plain_function(file: Path, name: Name) -> bool:
    """Such a function matters only if it runs, which watching sees. A decorator may have made it anything."""
    functions = (each for each in _module(file).statements if isinstance(each, FUNCTIONS) and not each.decorator_list)
    return any(name == (each.name,) for each in functions)


def _leads_to(file: Path, name: Name) -> list[Mention]:
    """Where a name was imported from, or what its value was computed from."""
    module = _module(file)
    if not name:
        return [(file, (each,)) for each in [*module.values, *module.imports]]
    homes = [locate(full + name[1:]) for full in module.imports.get(name[0], [])]
    homes += [locate(full[:-1] + name) for full in module.imports.get("*", [])]
    return [home for home in homes if not _is_plain_function(*home)] + _mentions(file, module.values.get(name[0], []))


def files_behind(mentions: Iterable[Mention]) -> set[Path]:
    """The files that hold these mentions, define their names, or define what those were computed from."""
    found: set[Mention] = set()
    waiting = list(mentions)
    while waiting:
        if (mention := waiting.pop()) not in found:
            found.add(mention)
            waiting += _leads_to(*mention)
    return {file for file, _ in found}
