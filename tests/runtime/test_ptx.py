"""The rewriting of Taichi's PTX, which needs no GPU. On CUDA every other test runs its result."""

import pytest

from taichi_canny.runtime.cuda import ptx

HEADER = ".version 7.1\n.target sm_86\n.address_size 64\n"
OPENING = "mov.b64 %rd3, {0}; mov.u64 %rd1, %rd3; ld.param.u64 %rd4, [%rd1]; cvta.to.global.u64 %rd2, %rd4;"


def task(body, number=0, block=128):
    name = f"blur_c8_0_kernel_{number}_range_for"
    lines = "\n\t".join(f"{line.strip()};" for line in f"{OPENING} {body}".format(f"{name}_param_0").split(";")[:-1])
    signature = f".visible .entry {name}(\n\t.param .align 8 .b8 {name}_param_0[32]\n)"
    return f"{signature}\n.maxntid {block}, 1, 1\n{{\n\t{lines}\n}}\n"


def instructions(module):
    return [line.strip() for line in module.partition("{\n")[2].splitlines()[:-1]]


def test_arguments_are_read_from_the_parameter_and_pixels_still_from_memory():
    body = (
        "ld.global.u64 %rd20, [%rd2+8]; add.s64 %rd5, %rd4, 16; ld.v2.u32 {{%r1, %r2}}, [%rd5];"
        "cvta.to.global.u64 %rd21, %rd20; ld.global.u32 %r3, [%rd21]; st.u32 [%rd20+4], %r3;"
    )
    adapted = ptx.with_arguments(HEADER + task(body), 232)
    assert adapted.startswith(HEADER) and "_param_0[232]" in adapted
    assert instructions(adapted)[2:] == [
        "mov.b64 %rd4, blur_c8_0_kernel_0_range_for_param_0;",
        "mov.b64 %rd2, %rd4;",
        "ld.param.u64 %rd20, [%rd2+8];",
        "add.s64 %rd5, %rd4, 16;",
        "ld.param.v2.u32 {%r1, %r2}, [%rd5];",
        "cvta.to.global.u64 %rd21, %rd20;",
        "ld.global.u32 %r3, [%rd21];",
        "st.u32 [%rd20+4], %r3;",
    ]


def test_every_overlapping_task_first_waits_for_the_one_before():
    adapted = ptx.with_overlap(HEADER + task("ret;") + task("ret;", 1))
    assert adapted.startswith(".version 7.8\n.target sm_90\n")
    assert [instructions(part)[0] for part in adapted.split(".entry")[1:]] == ["griddepcontrol.wait;"] * 2


def test_a_task_that_calls_a_function_hands_it_the_parameters_address():
    function = ".func body(\n\t.param .b64 body_param_0\n)\n{\n\tld.u64 %rd5, [%rd4];\n}\n"
    calling = task("ld.param.u64 %rd8, [{0}+8]; ld.param.u64 %rd9, [{0}]; call.uni body;")
    adapted = ptx.with_arguments(HEADER + calling + function + task("ret;", 1), 64)
    assert adapted.startswith(".version 7.7\n") and function in adapted and adapted.count("_param_0[64]") == 2
    assert "mov.b64 %rd9, blur_c8_0_kernel_0_range_for_param_0;\n\tcvta.param.u64 %rd9, %rd9;" in adapted


@pytest.mark.parametrize(
    "body",
    [
        "ld.param.u64 %rd9, [%rd1+8];",  # Taichi's runtime
        "st.global.u32 [%rd2+4], %r1;",
        "st.global.u64 [%rd30], %rd4;",
        "add.s64 %rd9, %rd2, %rd30;",
        "selp.b64 %rd9, %rd2, %rd30, %p1;",
        "mov.u64 %rd9, %rd2; mov.u64 %rd9, %rd30;",  # only sometimes the arguments
        "mov.u64 %rd9, %rd2; ld.global.u64 %rd9, [%rd30];",
        "cvta.to.global.u64 %rd9, %rd1;",
    ],
)
def test_any_other_use_of_the_context_or_the_arguments_is_refused(body):
    with pytest.raises(RuntimeError, match="cannot be changed"):
        ptx.with_arguments(HEADER + task("ret;") + task(body, 1), 8)
