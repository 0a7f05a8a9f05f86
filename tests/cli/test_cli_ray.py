"""The command and the `map_batches` callable on a real cluster of two nodes, both on loopback."""

import contextlib

import numpy as np
import psutil
import pytest
from command_line import call, run, start, wait_until
from numpy.testing import assert_array_equal
from sample_pictures import blobs, canny, photos, tree
from systems import WINDOWS

from taichi_canny.ray_data import Canny

FILES = 120


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if WINDOWS:
        pytest.skip("Ray marks clusters of several nodes as not supported on Windows")
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks the clouds' metadata servers where it is running, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Ray would still report that statistics are off. Its HTTP client refuses this address before any look-up.
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "nowhere")
        # Read on import. Despite its name, it keeps Ray on loopback on any system, and from routing to 8.8.8.8.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        pytest.importorskip("ray.data")
        from ray.cluster_utils import Cluster
        from ray.util import get_node_ip_address

        assert get_node_ip_address() == "127.0.0.1"
        # With no TPUs stated, Ray would look for some, and ask Google's metadata server about any that it found.
        node = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}
        nodes = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        try:
            nodes.add_node(**node)
            yield nodes
        finally:
            nodes.shutdown()


def converters(cluster):
    """The command's actors, by the process id of their node."""
    found = {}
    for node in cluster.list_all_nodes():
        raylet = node.all_processes["raylet"][0].process.pid
        for child in psutil.Process(raylet).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "_Converter" in " ".join(child.cmdline()):
                    found[raylet] = child
    return found


def test_a_run_that_loses_its_workers_gives_the_tree_of_a_local_run(cluster, tmp_path):
    source, output = photos(tmp_path / "in", FILES, 720, 960), tmp_path / "ray"
    (source / "empty.jpg").touch()
    assert call(source, "-o", tmp_path / "local") == 1

    process = start(source, "-o", output, "--ray", cluster.address)
    wait_until(lambda: any(output.glob("*/*.png")) and converters(cluster), process)
    for actor in converters(cluster).values():
        actor.kill()
    assert len(list(output.glob("*/*.png"))) < FILES
    _, errors = process.communicate(timeout=300)

    assert process.returncode == 1
    assert "empty.jpg: is empty" in errors and "1 failed" in errors, errors
    assert tree(output) == tree(tmp_path / "local")


def test_side_files_are_those_of_a_local_run(cluster, tmp_path):
    source = photos(tmp_path / "in", 3)
    for name, options in (("local", ()), ("ray", ("--ray", cluster.address))):
        output = tmp_path / name
        assert run(source, "-o", output, "--points", output, "--contours", output, *options).returncode == 0
    assert len(tree(tmp_path / "ray")) == 9
    assert tree(tmp_path / "ray") == tree(tmp_path / "local")


def test_the_callable_adds_edges_to_images_of_one_size_or_many(cluster):
    import ray

    images = [blobs(seed, width=62 if seed < 4 else 40 + seed) for seed in range(8)]
    with ray.init(cluster.address, log_to_driver=False):
        dataset = ray.data.from_items([{"id": n, "image": image} for n, image in enumerate(images)])
        rows = dataset.map_batches(
            Canny, fn_constructor_args=(60, 150), batch_size=4, compute=ray.data.ActorPoolStrategy(size=1)
        ).take_all()
    assert sorted(row["id"] for row in rows) == list(range(8))
    for row in rows:
        assert_array_equal(row["edges"], canny(images[row["id"]], 60, 150), strict=True)


def test_the_callable_takes_other_layouts_only_when_told():
    batch = {"image": blobs().transpose(2, 0, 1)[None]}
    with pytest.raises(ValueError, match="layout="):
        Canny(100, 200)(batch)
    assert_array_equal(Canny(100, 200, layout="CHW")(batch)["edges"], canny(blobs())[None, None], strict=True)


@pytest.mark.parametrize("row", [None, b"not decoded"])
def test_the_callable_names_a_row_that_is_no_image(row):
    with pytest.raises(TypeError, match=f"Row 1 of the batch has a {type(row).__name__} in column 'image'"):
        Canny(100, 200)({"image": np.fromiter([blobs(), row], object)})
