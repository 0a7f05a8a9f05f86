"""Changing how the PTX that Taichi compiles is called. What it computes stays as it is.

Taichi passes each task a pointer to its arguments, which it must first copy to the device. Here a task's parameter
is the arguments themselves, which travel with the launch.
"""

import re

_REGISTER = r"%rd\d+"


def require_target(module: str, capability: int) -> str:
    if f".target sm_{capability}\n" not in module:
        raise RuntimeError(f"the compiler's process found another GPU than one of capability {capability}")
    return module


def with_overlap(module: str) -> str:
    """Tasks that may be launched before the one before them has ended. This needs compute capability 9."""
    module = re.sub(r"\.version \S+\s+\.target \S+", ".version 7.8\n.target sm_90", module)
    return re.sub(r"(\.entry [^{]*\{\n)", r"\1\tgriddepcontrol.wait;\n", module)


def with_arguments(module: str, nbytes: int) -> str:
    """Tasks whose parameter is their arguments. It was Taichi's context, whose first word points to them."""
    pieces = re.split(r"(?m)^(?=\.visible \.entry |\.func )", module)
    for number, piece in enumerate(pieces):
        if task := re.match(r"\.visible \.entry (\w+)", piece):
            parameter, calls = f"{task[1]}_param_0", "\tcall" in piece
            piece = re.sub(rf"(\.b8 {parameter})\[\d+\]", rf"\1[{nbytes}]", piece, count=1)
            pieces[number] = (_pass_arguments_on if calls else _take_arguments)(piece, parameter)
        elif "cvta.to.global" in piece:
            raise RuntimeError("a function that Taichi did not inline may take its arguments for global memory")
    if "cvta.param" in (module := "".join(pieces)):  # which needs this version, and compute capability 7
        return re.sub(r"\.version \S+", ".version 7.7", module, count=1)
    return module


def _pass_arguments_on(task: str, parameter: str) -> str:
    """For a task too large to inline, which copies its context for a function: the copy points to the parameter."""
    address = rf"mov.b64 \1, {parameter};\n\tcvta.param.u64 \1, \1;"
    changed, count = re.subn(rf"ld\.param\.u64\s+({_REGISTER}), \[{parameter}\];", address, task)
    if count != 1:
        raise RuntimeError(f"{parameter} is not copied as expected")
    return changed


def _aliases(task: str, seeds: set[str]) -> set[str]:
    """The registers that hold one of the `seeds`, plus a constant."""
    steps = re.findall(rf"(?:mov\.[bu]64|cvta\.to\.global\.u64|add\.s64)\s+({_REGISTER}), ([%\w]+)(?:, -?\d+)?;", task)
    found = set(seeds)
    while more := {target for target, source in steps if source in found} - found:
        found |= more
    return found


def _take_arguments(task: str, parameter: str) -> str:
    """Turn loads through the context's pointer into loads from the parameter. Any other use of either is refused."""
    context = _aliases(task, {parameter})
    loads = re.findall(rf"ld\.param\.u64\s+({_REGISTER}), \[([%\w]+)\];", task)
    pointers = _aliases(task, {target for target, source in loads if source in context})
    lines = task.split("\n")
    for number, line in enumerate(lines):
        code = line.partition("//")[0].strip()
        used = re.findall(rf"{_REGISTER}|{parameter}", code)
        if code.startswith(".param") or (context | pointers).isdisjoint(used):
            continue
        if re.fullmatch(rf"ld\.param\.u64\s+{_REGISTER}, \[[%\w]+\];", code):
            lines[number] = f"\tmov.b64 {used[0]}, {parameter};"
        elif re.fullmatch(r"(mov\.[bu]64|cvta\.to\.global\.u64|add\.s64)\s+%\w+, [%\w]+(, -?\d+)?;", code) and (
            len(used) == 2 and (set(used) <= pointers or (set(used) <= context and code.startswith("mov")))
        ):
            lines[number] = line.replace("cvta.to.global.u64", "mov.b64")
        elif code.startswith("ld.") and used[-1] in pointers and pointers.isdisjoint(used[:-1]):
            lines[number] = re.sub(r"ld\.(global\.)?", "ld.param.", line, count=1)
        else:
            raise RuntimeError(f"a task uses its arguments in a way that cannot be changed: {code}")
    return "\n".join(lines)
