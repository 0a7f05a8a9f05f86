"""A TIFF output holds every page, lies where its input does, and follows the rules of every output."""

import io
import json

import numpy as np
import pytest
import tifffile
from command_line import call, start, wait_until
from numpy.testing import assert_allclose, assert_array_equal
from picture_files import no_data_tag
from PIL import Image
from sample_pictures import assert_holds, blobs, canny, fill, save, tree

GRAY = blobs()[..., 0]
STACK = np.stack([blobs(seed)[..., 0] for seed in range(24)]).reshape(2, 4, 3, 45, 62)
STACK_EDGES = np.reshape([canny(page) for page in STACK.reshape(-1, 45, 62)], STACK.shape)
SCALE, TIEPOINTS, MATRIX, KEYS, TEXT, RPC = 33550, 33922, 34264, 34735, 34737, 50844
NORTH_UP = {SCALE: (30, 20, 0), TIEPOINTS: (2, 3, 0, 500_000, 4_000_000, 0)}
SKEWED = {MATRIX: (30, 4, 0, 500_000, 5, -20, 0, 4_000_000, 0, 0, 0, 0, 0, 0, 0, 1)}


@pytest.fixture
def convert(tmp_path):
    def convert(pixels, *options, **tiff_options):
        tifffile.imwrite(tmp_path / "in.tif", pixels, **tiff_options)
        assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.tiff", *options) == 0
        # From memory, as Windows would not let the next run replace an open file.
        return tifffile.TiffFile(io.BytesIO((tmp_path / "edges.tiff").read_bytes()))

    return convert


def geo_tags(numbers, is_point=False, orientation=1):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1 + is_point, 3072, 0, 1, 32633)
    doubles = [(code, "d", len(values), values, False) for code, values in numbers.items()]
    return [
        *doubles,
        (KEYS, "H", 16, keys, False),
        (TEXT, "s", 0, b" r\xe9seau|", False),
        (274, "H", 1, orientation, False),
    ]


def ground(tags, x, y):
    """GeoTIFF's definition."""
    if MATRIX in tags:
        return (np.reshape(tags[MATRIX], (4, 4)) @ (x, y, 0, 1))[:2]
    i, j, _, east, north, _ = tags[TIEPOINTS]
    return east + (x - i) * tags[SCALE][0], north - (y - j) * tags[SCALE][1]


def tags_of(file):
    return {tag.code: tag.value for tag in file.pages.first.tags}


@pytest.mark.parametrize("options", [(), ("--channels", 3)])
def test_any_picture_can_be_written_as_a_tiff(tmp_path, options):
    assert call(save(tmp_path / "a.png", GRAY), "-o", tmp_path / "b.TIF", *options) == 0
    assert_holds(tmp_path / "b.TIF", np.dstack([canny(GRAY)] * 3) if options else canny(GRAY))


def test_an_imagej_stack_keeps_its_axes_and_its_scale(convert):
    scale = {"spacing": 2.5, "unit": "um", "finterval": 0.5}
    metadata = {"axes": "TZCYX", "min": 3, "max": 90, "xorigin": 10, **scale}
    stored = {"imagej": True, "resolution": (4, 8), "metadata": metadata}
    result = convert(STACK, **stored)
    assert result.series[0].axes == "TZCYX"
    assert_array_equal(result.asarray(), STACK_EDGES, strict=True)
    result = convert(STACK, "--resize", "31x15", **stored)
    assert result.asarray().shape == (2, 4, 3, 15, 31)
    assert (scale | {"xorigin": 5}).items() <= result.imagej_metadata.items() and "max" not in result.imagej_metadata
    assert {(page.tags["XResolution"].value, page.tags["YResolution"].value) for page in result.pages} == {
        ((2, 1), (8, 3))
    }


@pytest.mark.parametrize("options, shape", [((), (15, 31)), (("--preview",), (15, 62, 3))])
def test_an_ome_stack_keeps_its_axes_and_its_scale(convert, options, shape):
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeXUnit": "µm", "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    metadata = {"axes": "ZTCYX", "Channel": {"Name": ["DAPI", "a<b", "GFP"]}, **sizes}
    result = convert(STACK * np.uint16([257]), "--resize", "31x15", *options, ome=True, metadata=metadata)
    assert (result.series[0].kind, result.series[0].axes[:5]) == ("ome", "ZTCYX")
    assert (result.asarray().shape, result.asarray().dtype) == ((2, 4, 3, *shape), np.uint8)
    pixels = tifffile.xml2dict(result.ome_metadata)["OME"]["Image"]["Pixels"]
    assert (sizes | {"PhysicalSizeX": 0.5, "PhysicalSizeY": 1.5, "Type": "uint8"}).items() <= pixels.items()
    assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "a<b", "GFP"]


def test_one_file_of_an_ome_dataset_describes_only_its_own_pages(convert):
    whole = convert(STACK, ome=True, metadata={"PhysicalSizeX": 0.25}).ome_metadata
    result = convert(STACK[0, :2, 0], description=whole.encode(), metadata=None)
    assert result.series[0].kind == "ome" and 'PhysicalSizeX="0.25"' in result.ome_metadata
    assert_array_equal(result.asarray(), STACK_EDGES[0, :2, 0])


def test_a_micro_manager_stack_keeps_the_first_of_its_two_descriptions(convert, tmp_path):
    ome = convert(STACK, ome=True, metadata={"axes": "TZCYX", "PhysicalSizeX": 0.25}).ome_metadata
    source, make, description = tmp_path / "both.tif", b"\x0f\x01\x02\0", b"\x0e\x01\x02\0"
    imagej = [("Make", "s", 0, "ImageJ=1.53c\nimages=24\n", True)]  # as tifffile writes no second description
    tifffile.imwrite(source, STACK, description=ome.encode(), extratags=imagej, metadata=None, photometric="minisblack")
    source.write_bytes(source.read_bytes().replace(make, description, 1))
    assert call(source, "-o", tmp_path / "both-edges.tif") == 0
    with tifffile.TiffFile(tmp_path / "both-edges.tif") as result:
        assert result.series[0].axes == "TZCYX" and 'PhysicalSizeX="0.25"' in result.ome_metadata


def test_an_array_saved_by_tifffile_keeps_its_shape(convert):
    assert_array_equal(convert(STACK, photometric="minisblack").asarray(), STACK_EDGES, strict=True)


@pytest.mark.parametrize("description", ["ImageJ=1\nimages=many", "<OME><Image></OME>", '{"shape": "x"}'])
def test_a_broken_description_stops_nothing(convert, description):
    tags = geo_tags({SCALE: (1,), MATRIX: (1, 2), RPC: (3,)})
    result = convert(STACK[0, 0, :2], "--resize", 30, description=description, metadata=None, extratags=tags)
    assert result.asarray().shape == (2, 30, 41)


def test_resolution_follows_a_turn_and_a_resize(convert):
    # Turned, it is 45x62 at (150, 300). The resize triples its width and doubles its height.
    stored = {"resolution": (300, 150), "resolutionunit": 3, "extratags": geo_tags({}, False, 6)}
    page = convert(GRAY, "--resize", "135x124", **stored).pages.first
    assert (page.resolution, page.resolutionunit) == ((450, 600), 3)


def test_georeferencing_is_copied_but_not_the_no_data_value(convert, tmp_path):
    result = convert(GRAY, byteorder=">", extratags=geo_tags(NORTH_UP) + no_data_tag("0"))
    with tifffile.TiffFile(tmp_path / "in.tif") as source:
        assert result.geotiff_metadata == source.geotiff_metadata
    assert b" r\xe9seau|\0" in (tmp_path / "edges.tiff").read_bytes()
    assert "GDAL_NODATA" not in result.pages.first.tags


@pytest.mark.parametrize("is_point", [False, True])
@pytest.mark.parametrize("numbers", [NORTH_UP, SKEWED], ids=["north-up", "skewed"])
@pytest.mark.parametrize("orientation, turns", [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_a_resized_result_covers_the_same_ground(convert, numbers, is_point, orientation, turns):
    tags = tags_of(convert(GRAY, "--resize", "40x25", extratags=geo_tags(numbers, is_point, orientation)))

    def corners(tags, width, height):
        return [[ground(tags, x - is_point / 2, y - is_point / 2) for x in (0, width)] for y in (0, height)]

    assert_allclose(corners(tags, 40, 25), np.rot90(corners(numbers, 62, 45), turns), atol=1e-6, rtol=0)
    assert (SCALE in tags) == (numbers is NORTH_UP and orientation == 1)


def test_control_points_and_a_satellites_camera_follow_a_resize(convert):
    camera = np.arange(92.0)
    points = (0, 0, 0, 10, 50, 0, 62, 45, 0, 11, 49, 0, 20, 30, 0, 10.2, 49.5, 7)
    tags = tags_of(convert(GRAY, "--resize", "31x15", extratags=geo_tags({TIEPOINTS: points, RPC: camera})))
    assert_allclose(tags[TIEPOINTS], (0, 0, 0, 10, 50, 0, 31, 15, 0, 11, 49, 0, 10, 10, 0, 10.2, 49.5, 7))
    camera[[2, 3, 7, 8]] = 2.5 / 3 - 0.5, 3.5 / 2 - 0.5, 7 / 3, 8 / 2
    assert_allclose(tags[RPC], camera)


def test_a_rerun_skips_a_tiff_unless_it_is_stale_or_cut_short(tmp_path):
    def converted(*options):
        assert call(source, "-o", source / "out", "--tiff", "--report", tmp_path / "r.json", *options) == 0
        return json.loads((tmp_path / "r.json").read_text())["converted"]

    source = fill(tmp_path / "in", "a.png")
    assert [converted(), converted(), converted("--low", 50), converted()] == [1, 0, 1, 1]
    (whole,) = tree(source / "out").values()
    (source / "out/a.tif").write_bytes(whole[:-1])
    assert converted() == 1 and tree(source / "out") == {"a.tif": whole}


def test_a_copy_that_another_program_saved_is_the_users(tmp_path, capsys):
    source, mine = save(tmp_path / "a.png", GRAY), tmp_path / "mine.tif"
    assert call(source, "-o", tmp_path / "edges.tif") == 0
    with Image.open(tmp_path / "edges.tif") as edges:
        edges.save(mine, tiffinfo=edges.tag_v2)
    before = mine.read_bytes()
    assert call(source, "-o", mine) == 1 and mine.read_bytes() == before
    assert "was not written by taichi-canny" in capsys.readouterr().err


def test_a_tiff_never_replaces_its_own_input(tmp_path, capsys):
    before = tree(save(tmp_path / "a.tif", GRAY).parent)
    assert call(tmp_path / "a.tif", "-o", tmp_path, "--tiff", "--overwrite") == 1
    assert "never overwritten" in capsys.readouterr().err and tree(tmp_path) == before


def test_a_killed_run_leaves_no_partial_tiff(tmp_path):
    source, output = tmp_path / "in.tif", tmp_path / "out"
    tifffile.imwrite(source, np.broadcast_to(GRAY, (3000, 45, 62)))
    process = start(source, "-o", output, "--tiff")
    wait_until(lambda: any(path.stat().st_size for path in output.glob(".*.partial")), process)
    process.kill()
    process.communicate()
    assert not (output / "in.tif").exists()
    tifffile.imwrite(source, GRAY)
    assert call(source, "-o", output, "--tiff") == 0
    assert set(tree(output)) == {"in.tif"}
