"""Changing how the PTX that Taichi compiles is called. What it computes stays as it is.

Taichi passes each task a pointer to its arguments, which it must first copy to the device. Here a task's parameter
is the arguments themselves, which travel with the launch.
"""

import re

_REGISTER = r"%rd\d+"


def tasks_of(module: str) -> list[tuple[str, int]]:
    """The name and block size of each task, in the order in which they run."""
    found = re.findall(r"\.entry (\w+_kernel_(\d+)_\w+)\([^{]*\.maxntid (\d+)", module)
    return [(name, int(block)) for name, _, block in sorted(found, key=lambda task: int(task[1]))]


def with_overlap(module: str) -> str:
    """Tasks that may be launched before the one before them has ended. This needs compute capability 9."""
    module = re.sub(r"\.version \S+\s+\.target \S+", ".version 7.8\n.target sm_90", module)
    return re.sub(r"(\.entry [^{]*\{\n)", r"\1\tgriddepcontrol.wait;\n", module)


def with_arguments(module: str, nbytes: int) -> str | None:
    """Tasks whose parameter is their arguments. None if one passes its context on, as those too large to inline do."""
    header, *tasks = re.split(r"(?=\.visible \.entry )", module)
    changed = [_take_arguments(task, nbytes) for task in tasks]
    return header + "".join(filter(None, changed)) if all(changed) else None


def _aliases(task: str, seeds: set[str]) -> set[str]:
    """The registers that hold one of the `seeds`, plus a constant."""
    steps = re.findall(rf"(?:mov\.[bu]64|cvta\.to\.global\.u64|add\.s64)\s+({_REGISTER}), ([%\w]+)(?:, -?\d+)?;", task)
    found = set(seeds)
    while more := {target for target, source in steps if source in found} - found:
        found |= more
    return found


def _take_arguments(task: str, nbytes: int) -> str | None:
    """The parameter was Taichi's context, whose first word points to the arguments. Nothing else in it may be used."""
    ((name, _),) = tasks_of(task)
    parameter = f"{name}_param_0"
    context = _aliases(task, {parameter})
    loads = re.findall(rf"ld\.param\.u64\s+({_REGISTER}), \[([%\w]+)\];", task)
    pointers = _aliases(task, {target for target, source in loads if source in context})
    lines = task.split("\n")
    for number, line in enumerate(lines):
        code = line.partition("//")[0].strip()
        used = re.findall(rf"{_REGISTER}|{parameter}", code)
        if context.isdisjoint(used) and pointers.isdisjoint(used):
            continue
        if code.startswith(".param"):
            lines[number] = f"\t.param .align 8 .b8 {parameter}[{nbytes}]"
        elif re.fullmatch(rf"ld\.param\.u64\s+{_REGISTER}, \[[%\w]+\];", code):
            lines[number] = f"\tmov.b64 {used[0]}, {parameter};"
        elif re.fullmatch(r"(mov\.[bu]64|cvta\.to\.global\.u64|add\.s64)\s+%\w+, [%\w]+(, -?\d+)?;", code) and (
            len(used) == 2 and (set(used) <= pointers or (set(used) <= context and code.startswith("mov")))
        ):
            lines[number] = line.replace("cvta.to.global.u64", "mov.b64")
        elif code.startswith("ld.") and used[-1] in pointers and pointers.isdisjoint(used[:-1]):
            lines[number] = re.sub(r"ld\.(global\.)?", "ld.param.", line, count=1)
        else:
            return None
    return "\n".join(lines)
