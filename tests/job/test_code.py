import functools
import sys
import types

import pytest

from rlsys import InputError
from rlsys.job.code import code_changed, code_hashes
from rlsys.job.modules import import_module

WORLD = """
import importlib, json, numpy, rlsys
from parts import wheels
ENTRY = "named:Env"
def step():
    import lazy
    importlib.import_module("dynamic")
    return 1
if __name__ == "__main__":
    import unrelated
"""
FILES = {
    "world.py": WORLD,
    "lazy.py": "import world",
    "named.py": "",
    "dynamic.py": "this is not Python",
    "unrelated.py": "",
    "parts/__init__.py": "",
    "parts/wheels.py": "from .deep.axle import LENGTH",
    "parts/deep/axle.py": "from .. import bolts\nLENGTH = 2",
    "parts/bolts.py": "",
    "parts/spare.py": "",
}


def test_what_the_references_reach_is_hashed_and_nothing_else(project):
    folder = project(FILES)
    import_module("unrelated", folder)
    assert list(code_hashes(["world:World-v0", "auto", "gymnasium:Env"], folder)) == [
        "dynamic",
        "lazy",
        "named",
        "parts",
        "parts.bolts",
        "parts.deep.axle",
        "parts.wheels",
        "world",
    ]


def test_only_a_change_of_meaning_changes_a_hash(project):
    folder = project(FILES)
    stored = code_hashes(["world:World-v0"], folder)
    sys.path.remove(str(folder))
    retyped = '\ufeff"""Words."""\n# More.' + WORLD.replace("return 1", "return (1)  # One.")
    folder = project({**FILES, "world.py": retyped.replace("\n", "\r\n")}, "moved")
    code_changed(stored, code_hashes(["world:World-v0"], folder), "runs/a", accept=False)

    project({"world.py": WORLD.replace("return 1", "return 1.0"), "lazy.py": ""}, "moved")
    found = code_hashes(["world:World-v0"], folder)
    with pytest.raises(InputError, match=r"runs/a: the code of lazy, world has .*--init-from"):
        code_changed(stored, found, "runs/a", accept=False)
    code_changed(None, found, "runs/a", accept=False)


def test_a_library_on_the_path_is_not_the_users_but_an_editable_package_is(project):
    record = "library/__init__.py,sha256=x,0\nsingle.py,,\n"
    libraries = {"library/__init__.py": "", "single.py": "", "library-1.dist-info/RECORD": record}
    editable = {"mine/__init__.py": "", "mine.egg-info/SOURCES.txt": "mine/__init__.py"}
    sys.path += [str(project(libraries, "target")), str(project(editable, "src"))]
    sys.path.append(str(project({"other.py": ""}, "venv/site-packages")))
    folder = project({"world.py": "import library, single, other, mine"})
    assert list(code_hashes(["world:A"], folder)) == ["mine", "world"]


@pytest.mark.parametrize("has_source", [True, False])
def test_of_a_script_only_the_entry_point_counts(project, monkeypatch, has_source):
    script = (
        "import physics\nclass Base:\n    size = 3\ndef pay():\n    return 4\n"
        "class Env(Base):\n    def step(self):\n        return physics.G * pay() * 5\nSTEPS = 6\n"
    )

    def hashes(text):
        name = f"script{abs(hash(text))}.py"
        folder = project({"physics.py": "G = 10", name: text})
        import_module("physics", folder)
        main = types.ModuleType("__main__")
        if has_source:
            main.__file__ = str(folder / name)
        monkeypatch.setitem(sys.modules, "__main__", main)
        exec(compile(text, vars(main).get("__file__", "<cell>"), "exec"), vars(main))
        return code_hashes([], folder, [functools.partial(main.Env)])

    first = hashes(script)
    assert list(first) == ["__main__:Base", "__main__:Env", "__main__:pay", "physics"]
    assert hashes("\n\n" + script.replace("6", "7")) == first
    assert all(hashes(script.replace(number, "9")) != first for number in "345")


@pytest.mark.parametrize("name", ["platform", "time", "numpy"])
def test_a_module_with_a_name_that_is_taken_is_refused_by_that_name(project, name):
    with pytest.raises(InputError, match=rf"{name}\.py has the name of .* Rename"):
        import_module(name, project({f"{name}.py": "X = 1"}))


def test_a_neighbour_with_a_name_that_is_taken_matters_only_if_it_is_wanted(project):
    files = {"signal.py": "X = 1", "fine.py": "import signal", "wants.py": "from signal import X"}
    assert import_module("fine", project(files)).signal.SIGINT
    with pytest.raises(InputError, match=r"signal\.py has the name of Python's own"):
        import_module("wants", project(files))
