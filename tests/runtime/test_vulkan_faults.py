"""Memory that is not coherent and a device that is lost, on a stand-in loader: each call is exact or raises."""

import faulty_vulkan
import pytest
from programs import run_program
from systems import needs_gcc

import taichi_canny as tc

pytestmark = [pytest.mark.backend("vulkan"), needs_gcc]

PRELUDE = """
        import faulty_vulkan
        from array_kinds import HIGH, LOW, opencv_edges, scene
        from inside_programs import refuses
        from taichi_canny.runtime import copy_threads, session
        from taichi_canny.runtime.compiler import rhi, symbols

        if os.environ["ROUTE"] == "taichi":
            symbols.VERSION = "another"
"""


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    if "llvmpipe" not in tc.device().name:
        pytest.skip("the stand-in needs a driver with one type of memory")
    return faulty_vulkan.build(tmp_path_factory.mktemp("loader"))


@pytest.fixture
def run(loader, tmp_path):
    def run(source, route="direct", **variables):
        return run_program(tmp_path, PRELUDE + source, ROUTE=route, **loader, **variables)

    return run


def test_downloads_through_reused_memory_that_is_not_coherent_are_exact(run):
    source = """
        tc.init()
        session.device._ring = copy_threads.Ring(4096)
        for picture in scene(6, 40, 61):
            assert np.array_equal(tc.canny(picture, LOW, HIGH), opencv_edges(picture))
            assert np.array_equal(tc.upload(picture)[3:].numpy(), picture[3:])
    """
    run(source, FAULTY_MEMORY="downloads")


@pytest.mark.parametrize("route, memory", [("taichi", "downloads"), ("taichi", "uploads"), ("direct", "uploads")])
def test_a_device_is_refused_if_taichis_own_transfers_would_be_stale(run, route, memory):
    run("\n        refuses(check, 'not coherent')", route, FAULTY_MEMORY=memory)


def test_the_start_up_check_notices_stale_pixels(run):
    source = """
        invalidate = rhi.Rhi.invalidate
        rhi.Rhi.invalidate = lambda self, array, start, nbytes: nbytes == 4 and invalidate(self, array, start, nbytes)
        refuses(check, "gave wrong edges")
    """
    run(source, FAULTY_MEMORY="downloads", TI_OFFLINE_CACHE=0)


@pytest.mark.parametrize(
    "route, loss",
    [
        ("direct", "reported"),
        *((route, loss) for route in ("direct", "taichi") for loss in ("hidden", "one submission")),
    ],
)
def test_after_a_loss_every_download_raises_until_a_reset(run, route, loss):
    source = """
        import taichi as ti

        for ending in (ti.reset, int):  # the second loss lasts until the program's exit
            faulty_vulkan.lose_device("none")
            check()
            image = tc.upload(STEP)
            assert np.array_equal(image.numpy(), STEP) and len(tc.edge_points(STEP, 100, 200).xy) == 16
            faulty_vulkan.lose_device(os.environ["LOSS"])
            for call in (image.numpy, check, image.to_taichi, lambda: tc.edge_points(STEP, 100, 200)):
                refuses(call, "was lost")
            ending()
    """
    run(source, route, LOSS=loss)


def test_a_reported_loss_raises_in_calls_that_download_nothing(run):
    source = """
        image = tc.upload(STEP)
        faulty_vulkan.lose_device("reported")
        refuses(lambda: [tc.canny(image, 100, 200) for _ in range(300)], "was lost")
        refuses(tc.synchronize, "was lost")
    """
    run(source)


def test_a_round_trip_makes_one_submission_and_one_wait_and_maps_nothing(run):
    source = """
        picture = scene(72, 128, 3)

        def calls_of(work):
            work(), work()
            before = faulty_vulkan.calls()
            for _ in range(10):
                work()
            return {kind: (count - before[kind]) / 10 for kind, count in faulty_vulkan.calls().items()}

        # Taichi submits by itself if the machine holds a launch up for 2 ms, so each takes the best of a few tries.
        def fewest(work):
            return min((calls_of(work) for _ in range(10)), key=lambda calls: calls["submissions"])

        assert fewest(check) == {"submissions": 1, "waits": 1, "maps": 0, "allocations": 0}
        chain = calls_of(lambda: tc.canny(tc.gaussian_blur(tc.to_gray(tc.upload(picture), "rgb"), 5), 50, 99).numpy())
        assert (chain["waits"], chain["maps"], chain["allocations"]) == (1, 0, 0), chain
    """
    run(source)


@pytest.mark.parametrize("fault, words", [("crash", "crashed in a trial"), ("hang", "hung for 15 seconds in a trial")])
def test_a_driver_that_crashes_or_hangs_is_refused_and_the_program_goes_on(run, tmp_path, fault, words):
    source = f"""
        import psutil
        from taichi_canny.runtime import rehearsal
        from taichi_canny.runtime.vulkan import adapters

        adapters.SOFTWARE = None  # so that "auto" takes it for a GPU
        rehearsal.SECONDS = {15 if fault == "hang" else 600}
        check()
        assert tc.device().backend == "cpu" and not psutil.Process().children()
    """
    variables = {"TAICHI_CANNY_BACKEND": None, "CUDA_VISIBLE_DEVICES": -1, "XDG_CACHE_HOME": tmp_path}
    assert words in run(source, FAULTY_DISPATCH=fault, TI_OFFLINE_CACHE_FILE_PATH=None, **variables).stderr


def test_a_pass_is_remembered_for_that_driver_alone(run, tmp_path):
    source = """
        from taichi_canny.runtime.vulkan import adapters

        started, chosen = [], adapters.choose_adapter()
        sys.addaudithook(lambda event, details: event == "subprocess.Popen" and started.append(details[1]))
        adapters.choose_adapter = lambda: chosen._replace(driver=chosen.driver + os.environ["UPDATE"])
        tc.init()
        print(sum("rehearsal" in str(command) for command in started), len(session.device.plans))
    """
    cache = {"TI_OFFLINE_CACHE": 1, "TI_OFFLINE_CACHE_FILE_PATH": None, "XDG_CACHE_HOME": tmp_path}
    assert [run(source, UPDATE=update, **cache).stdout for update in "aab"] == ["1 1\n", "0 0\n", "1 1\n"]
