"""Attention, videos, the report and the live page."""

import re
import shutil
import signal
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
from conftest import call, refusal, serving, train
from PIL import Image

import model
import video
from understudy import frames
from understudy.backend import keras
from understudy.model_files import driver, preprocessing
from understudy.practice.client import Client
from understudy.recipes import RECIPES
from understudy.reporting import attention, plots, report
from understudy.serving.recorder import Recorder, stamp


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1280, "height": 800}) as tab:
        tab.requested = []
        tab.on("request", lambda request: tab.requested.append(request.url))
        yield tab


@pytest.fixture
def saved_run():
    run = Recorder(Path("run.1"))
    for i in range(30):
        run.add(frames.encode(np.full((160, 320, 3), (8 * i, 100, 20), np.uint8)), -0.5, 0.2, 17)
    run.close()
    return run.folder


def watch(path):
    reader = imageio_ffmpeg.read_frames(path)
    about = next(reader)
    return about, np.array([np.frombuffer(frame, np.uint8).reshape(*about["size"][::-1], 3) for frame in reader])


@pytest.mark.parametrize("name", RECIPES)
def test_attention_lands_on_the_only_thing_in_the_frame(name):
    keras.utils.set_random_seed(0)
    frame = np.full((160, 320, 3), 128, np.uint8)
    frame[92:108, 200:224] = np.random.default_rng(0).integers(0, 2, (4, 6, 1)).repeat(4, 0).repeat(4, 1) * 255
    spec = RECIPES[name].input
    whole = preprocessing.on_frames(model.NETWORKS[RECIPES[name].network]((*spec.shape, 3)), spec)
    heat, (top, bottom) = attention.Attention(driver.of(whole), attention.FINE).heat(frame), spec.crop
    assert heat.shape == (160, 320) and not heat[:top].any() and not heat[bottom:].any()
    assert np.argwhere(heat > 0.9).mean(axis=0) == pytest.approx([100, 212], abs=8)


def test_video_writes_h264_in_order_beside_the_folder(saved_run):
    (saved_run / "damaged.jpg").write_bytes(b"no")
    call(video, f"{saved_run}/")
    about, pictures = watch("run.1.mp4")
    assert (about["codec"], about["fps"], about["pix_fmt"][:7]) == ("h264", 60, "yuv420p")
    np.testing.assert_allclose(pictures[:, 80, 160], [(8 * i, 100, 20) for i in range(30)], atol=6)


def test_a_video_replaces_only_one_that_can_be_made_again(saved_run):
    Path("run.1.mp4").write_bytes(b"mine")
    for fps in (60, 30):
        call(video, saved_run, "--fps", fps)
    assert [path.read_bytes() for path in Path().glob("replaced-*")] == [b"mine"]
    min(saved_run.glob("*.jpg")).unlink()
    call(video, saved_run)
    assert watch("replaced-run.1_2.mp4")[0]["fps"] == 30


def test_real_time_follows_the_frames_own_times(capsys):
    Path("run").mkdir()
    for i, seconds in enumerate([0, 0.1, 0.2, 0.6, 0.7]):
        frame = frames.encode(np.full((160, 320, 3), 50 * i, np.uint8))
        Path("run", f"{stamp(datetime(2020, 1, 1) + timedelta(seconds=seconds))}.jpg").write_bytes(frame)
    call(video, "run")
    assert "at 9.6 times real speed" in capsys.readouterr().out
    call(video, "run", "--real-time", "--fps", 10)
    assert "0.8 s, in real time" in capsys.readouterr().out
    assert list((watch("run.mp4")[1][:, 80, 160, 0] / 50).round()) == [0, 1, 2, 2, 2, 2, 3, 4]


def test_overlays_are_drawn(saved_run, trained):
    call(video, saved_run, "--fps", 10, "--steering", "--speed", "--attention", trained)
    about, pictures = watch("run.1.mp4")
    assert (about["fps"], about["size"]) == (10, (640, 320))
    needle = np.argwhere((pictures[0, 200:] > (200, 170, 0)).all(axis=2) & (pictures[0, 200:, :, 2] < 90))
    assert 280 < needle[:, 1].mean() < 315 and pictures[0, :40, 540:].max() > 200
    assert ((pictures[0, 120:] > (0, 130, 220)) & (pictures[0, 120:] < (90, 210, 256))).all(
        axis=2
    ).sum() > 100  # the path
    call(video, saved_run, "--out", "run.gif")
    assert Image.open("run.gif").n_frames == 30


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files the POSIX way")
def test_a_full_disk_leaves_the_earlier_video(saved_run):
    import resource

    Path("run.1.mp4").write_bytes(b"earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        message = refusal(video, saved_run)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "free space" in message and Path("run.1.mp4").read_bytes() == b"earlier"


def test_video_explains_what_is_missing(saved_run):
    assert "not a folder" in refusal(video, "nowhere") and "holds no" in refusal(video, ".")
    (saved_run / "run_log.csv").unlink()
    assert "run_log.csv" in refusal(video, saved_run, "--speed")


def test_the_report_says_where_and_why_and_names_stay_text(page, laps):
    name = "a&amp;b $x$" if sys.platform == "win32" else "<img src=x onerror=document.title=1> $x$"
    settings = train(shutil.copytree(laps, name), "--network", "compact", "--samples", 128, "--learning-rate", 1e-9)
    (written,) = Path("models").glob("*/report.html")
    page.goto(Path(shutil.copy(written, "moved.html")).resolve().as_uri())
    assert page.inner_text("h1").startswith("Not ready: ") and page.title().startswith("Understudy run")
    text = page.inner_text("body")
    assert name in page.inner_text("pre") and "practice laps only" in text and str(written.parent) in text
    assert all(words in page.inner_text("#scores") for words in ("held-out road", "trained road", "the road's edge"))

    places = settings["lap"]["departure_places"]
    assert len(places) > plots.NUMBERED and f"the first 8 of {len(places)} departures" in text
    log = pd.read_csv(laps / "driving_log.csv", header=None, sep="\0")[0]
    for caption, place in zip(page.locator("h3").all_inner_texts(), places[: plots.NUMBERED], strict=True):
        row = np.flatnonzero(log.str.contains(place["image"], regex=False)).item()
        assert place["image"] in caption
        assert int(re.search(r"(\d+) m", caption)[1]) == pytest.approx(600 * row / len(log), abs=25)
    counts = [int(cell.replace(",", "") or 0) for cell in page.locator("#layers td:last-child").all_inner_texts()]
    assert sum(counts) == settings["weights"] and "8×8\t4×4\trelu" in page.inner_text("#layers")

    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert min(widths) >= 640 and len(list(written.parent.glob("*.png"))) == len(widths)
    assert all(url.startswith(("file:", "data:")) for url in page.requested)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.locator("img").first.click()
    assert page.locator("img").first.bounding_box()["width"] == 1100


def test_a_departure_is_never_shown_with_frames_from_the_one_before():
    trace = pd.DataFrame(
        {"stretch": np.arange(80) // 70, "driven_s": 0.1, "failed": np.isin(np.arange(80), [40, 52, 73])}
    )
    assert [list(report.lead_up(trace, end).index) for end in (40, 52, 73)] == [
        [10, 20, 30, 40],
        [41, 45, 48, 52],
        [70, 71, 72, 73],
    ]


@pytest.fixture
def server(trained):
    with serving(trained) as process:
        yield process


def test_the_live_page_shows_the_drive_and_sets_the_speed(page, server, jpeg):
    address = f"http://127.0.0.1:{server.port}/"
    page.goto(address)
    page.wait_for_selector("#hint:has-text('model.h5 is ready. Start the simulator')")
    with Client(server.port) as client:
        assert client.ask(jpeg, 15).throttle > 0.5
        page.wait_for_selector("#speed:has-text('15.0 mph')")
        for picture, width in [("camera", 640), ("attention", 320)]:
            page.wait_for_function(f"() => document.getElementById('{picture}').naturalWidth == {width}")
        for mph, braking in [("9", True), ("20", False)]:
            with page.expect_response(address + "speed"):
                page.get_by_role("slider", name="Set speed").fill(mph)
            assert (client.ask(jpeg, 15).throttle < 0) == braking
    assert all(url.startswith((address, "data:")) for url in page.requested)


@pytest.mark.skipif(sys.platform == "win32", reason="suspends the server the POSIX way")
def test_the_live_page_never_shows_old_values_as_live(page, trained, jpeg):
    def shows(state, act=lambda: None):
        deadline_s = time.monotonic() + 10
        while state not in page.inner_text("#state"):
            assert time.monotonic() < deadline_s
            act()
            page.wait_for_timeout(30)
        assert (page.get_attribute("#values", "class") == "old") == (state != "Driving")

    with serving(trained, "--speed", 45) as process:
        page.goto(f"http://127.0.0.1:{process.port}/")
        with Client(process.port) as client:
            for state, act in [
                ("gone quiet", lambda: None),
                ("Manual control", lambda: client.emit(None) or client.reply()),
                ("Bad frames", lambda: client.ask(b"no", 15)),
            ]:
                shows("Driving", lambda: client.ask(jpeg, 15))
                shows(state, act)
        shows("Waiting")
        with Client(process.port) as client:
            page.wait_for_timeout(300)
            shows("Waiting")
            shows("Driving", lambda: client.ask(jpeg, 15))
            process.send_signal(signal.SIGSTOP)
            for mph in range(30, 6, -1):
                page.fill("#control", str(mph))
            shows("not answering")
            assert page.is_disabled("#control")
            process.send_signal(signal.SIGCONT)
            shows("Driving", lambda: client.ask(jpeg, 15))
        page.wait_for_function("() => fetch('state').then(reply => reply.json()).then(now => now.set_mph == 7)")
        page.wait_for_timeout(400)
        assert (page.input_value("#control"), page.get_attribute("#control", "max")) == ("7", "45")
