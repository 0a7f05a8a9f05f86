"""The rules of notes/architecture.md, checked on the source."""

import ast
import re
from pathlib import Path

from programs import run_python

import taichi_canny as tc
from taichi_canny import api

PACKAGE = Path(tc.__file__).parent
SOURCES = {path.relative_to(PACKAGE).with_suffix("").parts: path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
# A module may import from its own layer and from those before it.
LAYERS = [
    {"runtime"},
    {"kernels"},
    {"interop", "image"},
    {"planning"},
    {"transforms"},
    {"ops"},
    {"control", "opencv"},
    {"api", "__init__"},
    {"ray_data", "worker_signals"},
    {"bench"},
    {"cli"},
    {"__main__"},
]
AGAINST_THE_LAYERS = {(("image",), ("ops", "copies")), (("transforms", "torch_ops"), ("api",))}  # each says why
# All that code outside `runtime/` may know of it. The backends are not among them.
INTERFACE = {
    "copy_threads",
    "device",
    "kernel",
    "session",
    "pool",
    "receipt",
    "host",
    "advice",
    "cache",
    "forks",
    "head_start",
    "locking",
    "interrupts",
    "compiler.language",
    "compiler.containers",
}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(source):
    """Each as the longest start of its name that is a module."""
    for parts in (tuple(name.split(".")) for name in imports(source)):
        if parts[0] == "taichi_canny":
            starts = [parts[1:end] for end in range(len(parts), 0, -1)]
            yield next(found for start in starts for found in (start, (*start, "__init__")) if found in SOURCES)


def layer(module):
    return next(number for number, names in enumerate(LAYERS) if module[0] in names)


def test_imports_run_one_way():
    pairs = {(module, imported) for module, source in SOURCES.items() for imported in own_imports(source)}
    assert {(module, imported) for module, imported in pairs if layer(imported) > layer(module)} == AGAINST_THE_LAYERS


def test_only_the_compiler_package_touches_taichis_private_api():
    private = re.compile(r"\b(taichi|ti)\.(lang|_\w+)|\.prog\b|\._primal\b|\.arr\b|\.snode\b|runtime\.owner\b")
    users = {
        module[:2]
        for module, source in SOURCES.items()
        if private.search(source) or any(private.search(name) for name in imports(source))
    }
    assert users == {("runtime", "compiler")}


def test_the_library_asks_a_device_what_it_can_do_and_never_what_it_is():
    for module, source in SOURCES.items():
        if module[0] != "runtime" and module[:2] != ("bench", "contenders"):  # NPP is called through the driver
            known = {".".join(imported[1:]) for imported in own_imports(source) if imported[0] == "runtime"}
            assert known <= INTERFACE, module
        if module[0] in ("kernels", "interop", "image", "planning", "ops"):
            assert not re.search(r"\.backend (==|!=|in|not in)|isinstance\([\w.]*device,", source), module


def test_every_operation_has_its_name_on_a_module_and_a_test():
    tests = Path(__file__).parents[1] / "ops"
    modules = {getattr(getattr(tc, name), "__module__", "") for name in tc.__all__}
    names = {module.rpartition(".")[2] for module in modules if ".ops." in module} - {"copies"}
    assert names - {"morphology"} <= set(tc.__all__)
    assert [name for name in names if not (tests / f"test_{name}.py").exists()] == []


def test_type_checkers_see_the_names_that_programs_get():
    assert {name: value for name, value in vars(api).items() if name[0] != "_"} == {
        name: getattr(tc, name) for name in tc.__all__
    }


def test_a_name_loads_no_other_operation():
    source = "import sys, taichi_canny as tc; tc.canny; print(*sys.modules)"
    loaded = set(run_python("-c", source).stdout.split())
    assert {name for name in tc.__all__ if f"taichi_canny.ops.{name}" in loaded} == {"canny"}
