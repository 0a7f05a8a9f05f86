"""Under each of torch's transforms, a call gives OpenCV's answer for inputs other than those that were traced."""

import io
import itertools
import shutil

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from array_kinds import HIGH, LOW, assert_all_same, assert_same, has_nvidia_gpu, opencv_edges, scene, to_jax
from programs import run_program
from systems import WINDOWS
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode
from traced_calls import CALLS, answers, everything

import taichi_canny as tc
from taichi_canny.transforms import torch_ops

pytestmark = pytest.mark.backend("cpu", "cuda")

needs_a_compiler = pytest.mark.skipif(WINDOWS and not shutil.which("cl"), reason="torch.compile needs Visual C++")

TRACED, OTHER = scene(24, 36, 3), scene(24, 36, 3, seed=1)
MEAN = torch.tensor([0.25, 0.5, 0.75])
PIL_MASK = PIL.Image.fromarray(OTHER[..., 0] // 100)


@pytest.fixture
def tensor(device):
    torch._dynamo.reset()
    where = "cuda" if device.backend == "cuda" and has_nvidia_gpu() else "cpu"
    return lambda array: torch.tensor(array, device=where)


class Everything(torch.nn.Module):
    def forward(self, image):
        return everything(image)


class Spy(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == torch_ops.NAMESPACE:
            self.calls[operator, str(arguments[1:])] = arguments
        return operator(*arguments, **(options or {}))


def test_every_operator_passes_opcheck(tensor):
    with Spy() as spy:
        everything(tensor(TRACED)), tc.edge_points(tensor(TRACED), LOW, HIGH)
        tc.find_contours(tensor(TRACED)[..., 0] > 30, mode="tree")
        tc.hough_lines(tensor(TRACED)[..., 0] > 60, 1, 0.1, 5, max_lines=9)
        tc.hough_segments(tensor(TRACED)[..., 0] > 40, 1, 0.1, 5, max_gap=2)
    not_on_tensors = {"Image", "device", "empty_cache", "init", "opencv", "profile", "synchronize", "upload"}
    assert {operator._opname for operator, _ in spy.calls} == {*tc.__all__, "edges_from_gradients"} - not_on_tensors
    for (operator, _), arguments in spy.calls.items():
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()


TRANSFORMS = {
    "compile": pytest.param(lambda example: torch.compile(everything, fullgraph=True), marks=needs_a_compiler),
    "export": lambda example: reloaded(torch.export.export(Everything(), (example,))),
    "strict export": lambda example: torch.export.export(Everything(), (example,), strict=True).module(),
    "make_fx": lambda example: make_fx(everything)(example),
    "make_fx before dispatch": lambda example: make_fx(everything, pre_dispatch=True)(example),
    "make_fx on symbols": lambda example: make_fx(everything, tracing_mode="symbolic")(example),
    "functionalize": lambda example: torch.func.functionalize(everything),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transformed_program_is_exact_on_other_pixels(transform, tensor):
    program = transform(tensor(TRACED))
    for picture in (TRACED, OTHER):
        assert_all_same(program(tensor(picture)), answers(picture))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_jit_trace_records_the_call(tensor):
    program = torch.jit.trace(lambda image: tc.canny(tc.dilate(image, 1), LOW, HIGH), (tensor(TRACED),))
    assert_same(program(tensor(OTHER)), opencv_edges(OTHER))


@needs_a_compiler
def test_reduce_overhead_replays_on_new_pixels(tensor):
    def hint(image):
        return tc.pack_chw(tc.canny(tc.gaussian_blur(image, 1), LOW, HIGH)) + 1

    compiled = torch.compile(hint, fullgraph=True, mode="reduce-overhead")
    for seed in range(5):
        picture = scene(24, 36, 3, seed=seed)
        assert_same(compiled(tensor(picture)), opencv_edges(picture)[None] + np.float32(1))
        tc.empty_cache()
    assert bool(torch._dynamo.utils.counters["inductor"].pop("cudagraph_skips", 0)) != tensor(picture).is_cuda


def test_whole_thresholds_may_change_without_compiling_again(tensor):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(tc.canny, fullgraph=True, dynamic=True, backend=counter)
    for low in range(50, 250, 20):
        assert_same(compiled(tensor(OTHER), low, HIGH), opencv_edges(OTHER, low=low))
    assert counter.frame_count == 1


def test_twelve_sizes_compile_once(tensor, rng):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(everything, fullgraph=True, dynamic=True, backend=counter)
    for size in [(24, 36), *rng.integers(8, 90, (11, 2)).tolist()]:
        assert_all_same(compiled(tensor(picture := scene(*size, 3))), answers(picture))
    assert counter.frame_count == 1


def test_an_export_takes_any_batch_and_size(tensor):
    class Hints(torch.nn.Module):
        def forward(self, frames):
            return tc.canny(frames, LOW, HIGH, layout="BCHW", channels=3)

    free = {axis: torch.export.Dim(name) for axis, name in ((0, "frames"), (2, "height"), (3, "width"))}
    program = torch.export.export(Hints(), (tensor(scene(2, 3, 24, 36)),), dynamic_shapes=(free,)).module()
    frames = scene(5, 3, 17, 21)
    assert_same(program(tensor(frames)), opencv_edges(frames, "BCHW", channels=3))


def test_a_program_that_was_saved_without_the_later_parameters_still_runs(tensor):
    operators, picture = torch.ops.taichi_canny, tensor(TRACED)
    assert_same(operators.canny(picture, LOW, HIGH, 3, False, *[None] * 6), opencv_edges(TRACED))
    found = operators.auto_thresholds(picture, "otsu", 3, False, *[None] * 5)
    assert_all_same(found, tc.auto_thresholds(TRACED, "otsu"))


def test_points_have_a_length_that_follows_the_pixels(tensor):
    compiled = torch.compile(lambda image: tc.edge_points(image, LOW, HIGH).xy * 2, fullgraph=True, backend="aot_eager")
    for picture in (TRACED, OTHER):
        assert_same(compiled(tensor(picture)), tc.edge_points(picture, LOW, HIGH).xy * 2)


def test_contours_and_components_have_lengths_that_follow_the_pixels(tensor):
    def program(image):
        contours = tc.find_contours(tc.canny(image, LOW, HIGH), mode="ccomp")
        lengths = contours.offsets[1:] - contours.offsets[:-1]
        return contours.xy, lengths * contours.parent, tc.edge_points(image, LOW, HIGH, components=True).component

    compiled = torch.compile(program, fullgraph=True, backend="aot_eager")
    for picture in (TRACED, OTHER):
        assert_all_same(compiled(tensor(picture)), program(picture))


def test_vmap_makes_one_batch_of_any_axes(tensor):
    pictures = scene(2, 3, 24, 36, 3)
    expected = [np.stack(each) for each in zip(*map(answers, pictures[0]), strict=True)]
    assert_all_same(torch.vmap(everything, in_dims=1)(tensor(pictures[0].swapaxes(0, 1))), expected)
    with tc.profile() as receipt:
        nested = torch.vmap(torch.vmap(CALLS["canny"][0]))(tensor(pictures))
    assert_same(nested, opencv_edges(pictures, "BTHWC"))
    assert len(receipt.stages) == 3


def test_vmap_over_thresholds_or_masks_alone(tensor):
    frames, lows, masks = scene(2, 24, 36), np.float32([50, 150, 250]), scene(3, 24, 36, seed=2) > 9
    batch = tensor(frames)
    swept = torch.vmap(lambda low: tc.canny(batch, low, HIGH, layout="BHW"))(tensor(lows))
    assert_same(swept, np.stack([opencv_edges(frames, "BHW", low) for low in lows]))
    masked = torch.vmap(lambda mask: tc.canny(batch, LOW, HIGH, mask=mask, layout="BHW"))(tensor(masks))
    assert_same(masked, np.stack([tc.canny(frames, LOW, HIGH, mask=mask, layout="BHW") for mask in masks]))


def test_a_footprint_tensor_is_an_input_of_the_graph_and_refuses_vmap(tensor):
    cells, image = np.tri(3, dtype=np.uint8), tensor(OTHER)
    compiled = torch.compile(tc.erode, fullgraph=True, backend="aot_eager")
    traced = make_fx(lambda image, size: tc.erode(image, size), tracing_mode="fake")(image, tensor(cells))
    for footprint, program in itertools.product((cells, cells.T.copy()), (compiled, traced)):
        assert_same(program(image, tensor(footprint)), cv2.erode(OTHER, footprint))
    with pytest.raises(TypeError, match="size cannot be batched"):
        torch.vmap(lambda size: tc.erode(image, size))(tensor(cells[None]))


def test_an_operator_may_be_called_without_iterations(tensor):
    assert_same(torch.ops.taichi_canny.dilate(tensor(OTHER), [3], None, None), cv2.dilate(OTHER, None))


def test_out_is_filled_and_no_result_requires_grad(tensor):
    def fill(image, out):
        return tc.canny(image, LOW, HIGH, value_range=(0, 255), out=out)

    image, out = tensor(OTHER).float().requires_grad_(), tensor(np.zeros((24, 36), np.float32))
    assert not torch.compile(fill, fullgraph=True, backend="aot_eager")(image, out).requires_grad
    assert_same(out, opencv_edges(OTHER).astype(np.float32))


@pytest.mark.parametrize(
    "call",
    [
        lambda image: torch.from_numpy(tc.canny(tc.upload(image), LOW, HIGH).numpy()),
        lambda image: tc.canny(TRACED, LOW, HIGH, out=image[..., 0]),
        lambda image: torch.from_numpy(tc.canny(TRACED, image.max().cpu(), HIGH)),
        lambda image: tc.canny(image, LOW, HIGH, out=np.empty((24, 36), np.uint8)),
    ],
)
def test_what_a_tracer_cannot_record_raises(call, tensor):
    with pytest.raises(TypeError, match="torch"):
        make_fx(call)(tensor(TRACED))


@pytest.mark.filterwarnings("ignore")  # torch's own, about jit.trace
@pytest.mark.parametrize(
    "call",
    [
        lambda image: tc.canny(image, [image.min(), image.max(), 9], HIGH, layout="HWB"),
        lambda image: tc.pack_chw(image, mean=image.float().mean()),
        lambda image: tc.resize(image, (image.shape[1] // 2, 8)),
    ],
)
def test_jit_trace_refuses_a_tensor_whose_value_it_would_fix(call, tensor):
    with pytest.raises(TypeError, match=r"torch cannot record|must be a number"):
        torch.jit.trace(call, tensor(TRACED))


@pytest.mark.parametrize(
    "call",
    [
        lambda image: tc.canny(image, np.float32(LOW), np.int64(HIGH)),
        lambda image: tc.canny(image, range(3), HIGH, layout="HWB"),
        lambda image: tc.canny(image, LOW, HIGH, mask=(OTHER[..., 0] > 99)[::-1]),
        lambda image: tc.canny(image, LOW, HIGH, out=np.empty((24, 36), np.uint8)),
        lambda image: tc.canny(image, LOW, HIGH, mask=PIL_MASK),
        lambda image: tc.pack_chw(image, mean=MEAN),
        lambda image: tc.canny(image, LOW, HIGH, aperture=5.0),
    ],
)
def test_any_eager_call_works_under_a_mode_that_only_watches_and_under_compile(call, tensor):
    image = tensor(TRACED)
    expected = torch.as_tensor(call(image)).cpu().numpy()
    with FlopCounterMode(display=False):
        watched = call(image)
    assert_same(watched, expected)
    assert_same(torch.compile(call, backend="aot_eager")(image), expected)


@pytest.mark.parametrize(
    "options",
    [{"low": np.ma.array(LOW, mask=True)}, {"mask": np.ma.masked_less(OTHER[..., 0], 99)}],
    ids=["low", "mask"],
)
def test_masked_samples_are_not_dropped(options, tensor):
    def call(image):
        return tc.canny(image, **{"low": LOW, "high": HIGH} | options)

    with pytest.raises(ValueError, match="has masked samples"):
        torch.compile(call, backend="aot_eager")(tensor(TRACED))
    with pytest.raises((TypeError, ValueError), match=r"masked (array|samples)"):
        torch.vmap(call)(tensor(TRACED[None]))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (tc.canny, {"low": LOW, "high": HIGH, "l2": 2}),
        (tc.canny, {"low": LOW, "high": HIGH, "l2": None}),
        (tc.canny, {"low": LOW, "high": HIGH, "sigma": True}),
        (tc.canny, {"low": LOW, "high": HIGH, "sigma": "1"}),
        (tc.dilate, {"size": (3, True)}),
        (tc.dilate, {"size": 3, "iterations": True}),
        (tc.resize, {"size": (8, 8), "interpolation": cv2.INTER_AREA}),
    ],
)
def test_an_option_of_the_wrong_type_is_named_and_not_converted(function, options, tensor):
    def call(image):
        return function(image, **options)

    wrong = [*options][-1]
    with pytest.raises((TypeError, ValueError), match=f"^{wrong} is "):
        torch.compile(call, backend="aot_eager")(tensor(TRACED))
    with pytest.raises(TypeError, match=f"{wrong} is "):
        torch.vmap(call)(tensor(TRACED[None]))


def test_a_flag_may_be_one_or_zero_in_a_whole_graph(tensor):
    compiled = torch.compile(lambda image: tc.canny(image, LOW, HIGH, l2=1), backend="aot_eager", fullgraph=True)
    assert_same(compiled(tensor(OTHER)), cv2.Canny(OTHER, LOW, HIGH, L2gradient=True))


def test_vmap_does_not_blame_the_image_for_a_tensor_as_an_option(tensor):
    with pytest.raises(TypeError, match="cannot record or batch this call of pack_chw"):
        torch.vmap(lambda image: tc.pack_chw(image, mean=MEAN))(tensor(TRACED[None]))


def test_a_threshold_may_be_another_librarys_array(tensor):
    low = to_jax(np.float32(LOW), "cpu")
    batched = torch.vmap(lambda image: tc.canny(image, low, HIGH))
    assert_same(batched(tensor(OTHER[None])), opencv_edges(OTHER)[None])


def test_a_compiled_call_does_not_depend_on_the_loaded_modules(tensor):
    report = torch._dynamo.explain(lambda image: tc.canny(image, LOW, HIGH))(tensor(TRACED))
    assert report.out_guards and not [guard.name for guard in report.out_guards if ".modules" in guard.name]


def test_compile_never_follows_a_call_into_taichi(tmp_path):
    source = """
        import torch

        def edges(image):
            return tc.canny(tc.upload(image), 100, 200, l2=True).numpy()

        assert np.array_equal(torch.compile(edges, backend="eager")(torch.from_numpy(STEP)), COLUMN)
        assert torch._dynamo.utils.counters["frames"]["total"] < 30
    """
    run_program(tmp_path, source)


def test_a_wrong_argument_raises_while_tracing_and_points_refuse_vmap(tensor):
    with pytest.raises(ValueError, match="aperture is 4"):
        make_fx(lambda image: tc.canny(image, LOW, HIGH, aperture=4), tracing_mode="fake")(tensor(TRACED))
    with pytest.raises(TypeError, match="Pass it the batch"):
        torch.vmap(lambda image: tc.edge_points(image, LOW, HIGH).xy)(tensor(TRACED))


def test_compile_leaves_its_graph_for_other_arrays(tensor):
    resident = tc.upload(OTHER)
    for canny in (tc.canny, torch.compiler.disable(tc.canny)):
        compiled = torch.compile(lambda one, canny=canny: (one + 1, canny(resident, LOW, HIGH)), backend="aot_eager")
        assert_same(compiled(tensor(TRACED))[1], opencv_edges(OTHER))


def test_eager_calls_skip_the_dispatcher_and_compile_needs_no_import(tmp_path):
    source = """
        import torch

        with torch.device("cpu"):
            assert np.array_equal(tc.canny(torch.from_numpy(STEP), 100, 200), COLUMN)
        assert "taichi_canny.transforms.torch_ops" not in sys.modules
        compiled = torch.compile(lambda image: tc.canny(image, 100, 200), fullgraph=True, backend="aot_eager")
        assert np.array_equal(compiled(torch.from_numpy(STEP)), COLUMN)
    """
    run_program(tmp_path, source)
