import ast
import subprocess
import sys

from commands import ROOT

LAYERS = [
    {"core", "job", "lm", "cluster"},
    {"envs", "policies", "language"},
    {"rollout"},
    {"learning", "analysis", "planning", "store", "execution"},
    {"runtime", "report", "bench", "commands"},
    {"cli", "__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports():
    for path in (ROOT / "rlsys").rglob("*.py"):
        owner = path.relative_to(ROOT / "rlsys").with_suffix("")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((owner, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield owner, node.module.split(".")


def test_imports_point_one_way():
    upward = [
        (str(owner), ".".join(name))
        for owner, name in imports()
        if name[0] == "rlsys" and name[1:] and LEVEL[name[1]] > LEVEL[owner.parts[0]]
    ]
    assert upward == []


def test_ray_is_imported_only_by_the_runtime_and_the_bridge_to_rllib():
    users = {str(owner) for owner, name in imports() if name[0] == "ray"}
    assert {user for user in users if not user.startswith("execution/")} == {"bench/rllib"}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rlsys", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert "typer" in loaded
    assert not loaded & {"torch", "ray", "transformers", "pydantic", "matplotlib", "pyarrow"}
