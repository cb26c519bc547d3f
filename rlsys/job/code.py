"""Hashes of the user's own code, so that a run is never continued with other code unnoticed."""

import ast
import contextlib
import dis
import functools
import hashlib
import importlib.util
import inspect
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from rlsys.core.errors import InputError
from rlsys.job.definitions import PREFIX, definition
from rlsys.job.modules import import_module, is_own, locate, search_beside

REMEDIES = (
    "Undo the change, or start a new --out with --init-from, or add "
    "--set runtime.accept_changed_code=true if it is meant."
)
_REFERENCE = re.compile(r"([^\W\d][\w.]*):[^\W\d][\w./-]*")


def code_hashes(
    references: Iterable[str], folder: Path, objects: Iterable[object] = ()
) -> dict[str, str]:
    """Return a hash for each of the user's own modules that `module:name` references reach.

    Args:
        objects: Entry points of environments: classes, functions or references. Of a script or a
            notebook, only they and the classes and functions that they name count.
    """
    search_beside(folder)
    hashes: dict[str, str] = {}
    modules: set[str] = set()
    for entry in (*references, *objects):
        if not isinstance(entry, str):
            _add_object(entry, hashes, modules)
        elif entry.startswith(PREFIX):
            _add_object(definition(entry), hashes, modules)
        elif ":" in entry:
            modules.add(entry.partition(":")[0])
    for name in sorted(modules):
        if is_own(name):
            # It may extend the import path. Building the environment is what reports a failure.
            with contextlib.suppress(InputError):
                import_module(name, folder)
    seen: set[str] = set()
    while modules:
        seen.add(name := modules.pop())
        modules |= {name.rpartition(".")[0], *_add_module(name, hashes)} - seen
    return dict(sorted(hashes.items()))


def code_changed(
    stored: dict[str, str] | None, found: dict[str, str], where: object, accept: bool
) -> bool:
    """Refuse changed code, unless the job accepts it. None stands for no stored hashes."""
    if stored is None or stored == found:
        return False
    if not accept:
        changed = sorted(name for name in stored | found if stored.get(name) != found.get(name))
        raise InputError(
            f"Cannot resume {where}: the code of {', '.join(changed)} has changed since it was "
            f"stored, so old and new results would be mixed. {REMEDIES}"
        )
    return True


def source_hash(source: bytes) -> str:
    """Hash Python source, without its comments, docstrings and layout."""
    return _read(source, "")[0]


def _add_module(name: str, hashes: dict[str, str]) -> set[str]:
    """Hash a module if it is the user's own, and return the names of those that it may import."""
    spec = locate(name) if is_own(name) else None
    if spec is None or not spec.has_location:
        return set()
    package = name if spec.submodule_search_locations else name.rpartition(".")[0]
    hashes[name], imported = _read(Path(str(spec.origin)).read_bytes(), package)
    return set(imported)


@functools.lru_cache(maxsize=4096)  # Every trial of a sweep asks again.
def _read(source: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    if (tree := _parse(source)) is None:  # Compiled, or not Python.
        return _hash([source.replace(b"\r\n", b"\n")]), ()
    return _hash(_meaning(tree)), tuple(_imports(tree, package))


def _add_object(entry: Any, hashes: dict[str, str], modules: set[str]) -> None:
    if isinstance(entry, functools.partial):
        for part in (entry.func, *entry.args, *entry.keywords.values()):
            _add_object(part, hashes, modules)
        return
    if inspect.ismodule(entry):
        modules.add(entry.__name__)
        return
    entry = inspect.unwrap(entry.__func__ if inspect.ismethod(entry) else entry)
    if not inspect.isclass(entry) and not inspect.isfunction(entry):
        entry = type(entry)
    if entry.__module__ != "__main__":
        modules.add(str(entry.__module__))
        return
    if (key := f"__main__:{entry.__qualname__}") in hashes:
        return
    members = vars(entry).values() if inspect.isclass(entry) else [entry]
    members = [getattr(m, "fget", None) or getattr(m, "__func__", m) for m in members]
    functions = [inspect.unwrap(member) for member in members if inspect.isfunction(member)]
    codes = [(function, code) for function in functions for code in _nested(function.__code__)]
    tree = None
    # A notebook keeps no source for a class, nor `python -c` for anything.
    with contextlib.suppress(OSError, TypeError):
        tree = _parse(textwrap.dedent(inspect.getsource(entry)))
    if tree:
        hashes[key] = _hash(_meaning(tree))
        modules.update(_imports(tree, ""))
    else:
        plain = [m for m in members if isinstance(m, int | float | str)]
        hashes[key] = _hash([*plain, *(_compiled(code) for _, code in codes)])
    named = [
        function.__globals__.get(instruction.argval)
        for function, code in codes
        for instruction in dis.get_instructions(code)
        if instruction.opname == "LOAD_GLOBAL"
    ]
    for other in (*getattr(entry, "__bases__", ()), *named):
        if inspect.isclass(other) or inspect.isfunction(other) or inspect.ismodule(other):
            _add_object(other, hashes, modules)


def _parse(source: str | bytes) -> ast.AST | None:
    """Return the syntax tree, without docstrings and what runs only in a script."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            node.body = []
        elif isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                statement
                for statement in body
                if not (isinstance(statement, ast.Expr) and type(statement.value) is ast.Constant)
            ]
    return tree


def _meaning(tree: ast.AST) -> Iterator[object]:
    """Spell out a tree. Empty fields are left out, because versions of Python differ in them."""
    for node in ast.walk(tree):
        yield type(node).__name__
        for field, value in ast.iter_fields(node):
            if value is not None and value != []:
                items = value if isinstance(value, list) else [value]
                yield field, [... if isinstance(item, ast.AST) else item for item in items]


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield what is imported anywhere, also by `import_module("name")` or as "module:name"."""
    for node in ast.walk(tree):
        names: list[str] = []
        match node:
            case ast.Import():
                names = [alias.name for alias in node.names]
            case ast.ImportFrom():
                base = "." * node.level + (f"{node.module}." if node.module else "")
                names = [base + alias.name for alias in node.names]
            case ast.Constant(value=str(text)) if found := _REFERENCE.fullmatch(text):
                names = [found[1]]
            case ast.Call(
                func=ast.Name(id=called) | ast.Attribute(attr=called),
                args=[ast.Constant(value=str(text)), *_],
            ) if called in ("import_module", "__import__"):
                names = [text]
        for name in names:
            with contextlib.suppress(ImportError):
                yield importlib.util.resolve_name(name, package)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _compiled(code: CodeType) -> object:
    constants = [c for c in code.co_consts if not isinstance(c, CodeType)]
    in_order = [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants]
    return code.co_code, code.co_names, in_order


def _hash(parts: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:16]
