"""Inner steps are compiled only for kernels, so the package's own Python must not call one."""

import ast

from support import ROOT

INNER = {"inlined", "step"}
COMPILED = {*INNER, "kernel", "lean_kernel", "view"}


def decorators(node):
    return {ast.unparse(decorator) for decorator in getattr(node, "decorator_list", [])}


def test_no_inner_step_runs_as_slow_python():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text()).body
        for path in (ROOT / "pgm_motion").rglob("*.py")
    }
    inner = {module: {node.name for node in body if decorators(node) & INNER} for module, body in modules.items()}
    assert "offer" in inner["pgm_motion.ops.beam"]
    slow = []
    for module, body in modules.items():
        imports = [node for node in body if isinstance(node, ast.ImportFrom)]
        known = inner[module] | {
            alias.name for node in imports for alias in node.names if alias.name in inner.get(node.module, ())
        }
        for node in body:
            if not decorators(node) & COMPILED:
                called = {ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)}
                slow += [f"{module}.{name}" for name in called & known]
    assert not slow, ", ".join(slow)
