"""The architecture, read from the source: imports point down, and torch's internals stay in compat."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "src" / "exportsafe"
# From the top. Parts on one row do not import each other.
LAYERS = [
    ("__main__",),
    ("cli",),
    ("recipes",),  # user code, which patterns only name
    ("__init__",),
    ("workflows", "ops"),
    ("helpers",),
    ("capture",),
    ("patterns",),
    ("tracing",),
    ("graph", "runtime"),
    ("structure",),
    ("errors",),
    ("compat", "launch", "legacy", "source_files"),
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
MAY_USE_INTERNALS = ("compat", "legacy", "recipes")  # legacy stands alone; recipes show what users write
STANDARD_PRIVATE_NAMES = {"_getframe", "_exit", "_fields", "_replace", "_asdict", "_make"}
VERSION_NAMES = {"__version__", "version_info"}


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from ((node.lineno, [*node.module.split("."), alias.name]) for alias in node.names)


def upward_imports(part, tree):
    for line, (package, *rest) in imported_names(tree):
        target = rest[0] if rest and rest[0] in DEPTH else "__init__"
        if package == "exportsafe" and (
            part == "legacy" or (target != part and DEPTH[target] <= DEPTH[part])
        ):
            yield line, target


def own_attributes(tree):
    """The private names that the file itself defines on its classes."""
    nodes = list(ast.walk(tree))
    members = [x for node in nodes if isinstance(node, ast.ClassDef) for x in node.body]
    return (
        {x.attr for x in nodes if isinstance(x, ast.Attribute) and ast.unparse(x.value) in ("self", "cls")}
        | {x.name for x in members if isinstance(x, ast.FunctionDef)}
        | {x.target.id for x in members if isinstance(x, ast.AnnAssign)}
    )


def uses_of_internals(tree):
    for line, names in imported_names(tree):
        is_foreign = names[0] not in ("exportsafe", "__future__")
        if is_foreign and any(is_private(name) or name == "experimental" for name in names):
            yield line, ".".join(names)
    allowed = own_attributes(tree) | STANDARD_PRIVATE_NAMES
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            is_operator = owner == "aten" or owner.startswith("torch.ops.")
            is_version = node.attr in VERSION_NAMES and owner != "exportsafe"
            if is_version or (is_private(node.attr) and node.attr not in allowed and not is_operator):
                yield node.lineno, ast.unparse(node)


@pytest.fixture(scope="module")
def sources():
    """Parsed as Python 3.10, so newer syntax fails here on any Python."""
    paths = sorted(PACKAGE.rglob("*.py"))
    return {path: ast.parse(path.read_text("utf-8"), str(path), feature_version=(3, 10)) for path in paths}


def test_every_part_has_a_layer(sources):
    assert set(map(part_of, sources)) == set(DEPTH)


def test_imports_point_down(sources):
    found = [(str(p), *x) for p, tree in sources.items() for x in upward_imports(part_of(p), tree)]
    assert not found


def test_internals_and_versions_are_used_only_in_compat(sources):
    checked = {path: tree for path, tree in sources.items() if part_of(path) not in MAY_USE_INTERNALS}
    assert not [(str(path), *x) for path, tree in checked.items() for x in uses_of_internals(tree)]


@pytest.mark.parametrize(
    ("part", "code", "is_wrong"),
    [
        ("tracing", "from exportsafe.capture.model import capture", True),
        ("graph", "from exportsafe import runtime", True),
        ("patterns", "def f():\n import exportsafe", True),
        ("helpers", "from exportsafe import export", True),
        ("legacy", "from exportsafe.legacy import export", True),
        ("patterns", "from exportsafe import tracing", False),
    ],
)
def test_the_check_sees_an_upward_import(part, code, is_wrong):
    assert bool(list(upward_imports(part, ast.parse(code)))) == is_wrong


@pytest.mark.parametrize(
    ("code", "is_wrong"),
    [
        ("from torch.utils import _pytree", True),
        ("import torch.fx.experimental.sym_node", True),
        ("torch._C.Graph", True),
        ("op._schema", True),
        ("torch.__version__ > '2'", True),
        ("aten._unique2.default", False),
        ("self._size == other._size", False),
    ],
)
def test_the_check_sees_an_internal(code, is_wrong):
    assert bool(list(uses_of_internals(ast.parse(code)))) == is_wrong
