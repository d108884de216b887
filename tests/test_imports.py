"""Imports point one way, from the command line down to the boxes."""

import ast
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "classic_rcnn"
#: A module may import from its own layer and from those after it.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"experiments"},
    {"runs"},
    {"report", "training"},
    {"detector", "onnx_detector"},
    {"model"},
    {"ops", "proposals", "evaluation"},
    {"detections"},
    {"data", "recipe", "boxes"},
    {"arrays", "errors", "files", "outputs", "progress", "threads", "units", "__init__", "__version__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported_on_loading(node, package):
    """The full names that a module imports as it loads, so outside its functions and ``if TYPE_CHECKING``."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
            yield from imported_on_loading(child, package)


def upward_imports(path, source):
    """``path`` is relative to the package. A public name counts as upward, since it may load any layer."""
    own = DEPTH[path.parts[0].removesuffix(".py")]
    names = imported_on_loading(ast.parse(source), ".".join([PACKAGE.name, *path.parts[:-1]]))
    inner = (name for name in names if name.startswith(f"{PACKAGE.name}."))
    return [f"{path.as_posix()} imports {name}" for name in inner if DEPTH.get(name.split(".")[1], 1) < own]


def test_imports_point_one_way():
    sources = {path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    assert {path.parts[0].removesuffix(".py") for path in sources} == DEPTH.keys() - {"__version__"}
    assert [fault for path, source in sources.items() for fault in upward_imports(path, source)] == []


def test_an_upward_import_is_noticed_in_any_form():
    upward = ["import classic_rcnn.runs.cache", "from ..training import sgd", "from classic_rcnn import train"]
    allowed = ["from classic_rcnn.ops import nms", "def f(): import classic_rcnn.cli", "import torch"]
    counts = [len(upward_imports(Path("model/rcnn.py"), line)) for line in (*upward, *allowed)]
    assert counts == [1, 1, 1, 0, 0, 0]
