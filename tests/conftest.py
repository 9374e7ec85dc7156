import io
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

import data_utils
import simulator

ROOT = Path(__file__).parent.parent
FORMAT_1 = ROOT / "tests" / "format-1.h5"  # the model that release 0.1.0 shipped

# Each test process has one core, where more threads only spin. JAX would optimise for longer than it trains.
for name in "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OPENBLAS_NUM_THREADS":
    os.environ.setdefault(name, "1")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


def start(script, *args, cwd=None, env=None):
    command = [sys.executable, ROOT / script, *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen(command, cwd=cwd, env={**os.environ, "PYTHONIOENCODING": "utf-8", **(env or {})}, **pipes)


def run(script, *args, **options):
    """Run a script as a user would. It must succeed. Returns its standard output and error."""
    process = start(script, *args, **options)
    out, err = process.communicate(timeout=240)
    assert process.returncode == 0, err
    return out, err


def call(script, *args):
    """Run a script's command in this process, which saves starting Keras again."""
    script.main([str(arg) for arg in args])


def refusal(script, *args):
    """The message with which a command refuses its input."""
    with pytest.raises(SystemExit) as stop:
        call(script, *args)
    assert str(stop.value.code).startswith("Error: ")
    return stop.value.code


def misuse(script, *args):
    """The message with which a command refuses its options."""
    with redirect_stderr(io.StringIO()) as err, pytest.raises(SystemExit, match="2"):
        call(script, *args)
    return err.getvalue().splitlines()[-1]


def train(*args):
    """Run model.py in this process. Returns the run's settings."""
    import model

    call(model, *args)
    return json.loads(max(Path("models").glob("*/settings.json"), key=os.path.getmtime).read_text())


def wait_for(process, words):
    seen = ""
    while words not in seen:
        line = process.stdout.readline()
        assert line, seen + process.stderr.read()
        seen += line
    return seen


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(model, *args, **options):
    """A running drive.py, with its `port` and its opening `greeting`."""
    port = free_port()
    with start("drive.py", model, *args, "--port", port, **options) as process:
        try:
            process.port, process.greeting = port, wait_for(process, "AUTONOMOUS MODE")
            yield process
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Fills a folder once for all the test processes. Gives the folder, and what `fill` returned."""
    own = tmp_path_factory.getbasetemp()
    common = own if worker_id == "master" else own.parent

    def filled(name, fill):
        folder, record = common / name, common / f"{name}.json"
        with FileLock(common / f"{name}.lock"):
            if not record.exists():
                folder.mkdir(exist_ok=True)
                record.write_text(json.dumps(fill(folder)))
        return folder, json.loads(record.read_text())

    return filled


@pytest.fixture(scope="session")
def laps(once):
    """One keyboard lap, in a folder whose name is hard on parsers, consoles and pages."""
    return once("Übung 1,5 & 道", lambda folder: run("simulator.py", "record", folder, "--keyboard"))[0]


@pytest.fixture(scope="session")
def other_laps(tmp_path_factory):
    """Half a lap the other way round, which nothing is trained on."""
    folder = tmp_path_factory.mktemp("other")
    simulator.record(folder, simulator.Course(reverse=True, laps=0.5, seed=5))
    return folder


@pytest.fixture
def copy(other_laps, tmp_path):
    """A recording that a test may damage. It passes for a real one."""
    return Path(shutil.copytree(other_laps, tmp_path / "copy", ignore=shutil.ignore_patterns("practice*")))


@pytest.fixture(scope="session")
def first_run(once):
    """The folder, and the output, of a short `python model.py` with nothing to train on."""
    folder, (out, err) = once("first", lambda folder: run("model.py", "--samples", 6_000, cwd=folder))
    return folder, out, err


@pytest.fixture(scope="session")
def trained(first_run):
    return first_run[0] / "model.h5"


@pytest.fixture(scope="session")
def other(other_laps):
    return data_utils.load(other_laps)


@pytest.fixture
def short(copy):
    """Ten seconds of `copy`, for tests that train many times."""
    lines = (copy / "driving_log.csv").read_text().splitlines(keepends=True)
    (copy / "driving_log.csv").write_text("".join(lines[20:120]))
    return copy


@pytest.fixture(scope="session")
def server(trained):
    with serving(trained) as process:
        yield process


@pytest.fixture(scope="session")
def jpeg(other_laps):
    return min((other_laps / "IMG").glob("center*")).read_bytes()


@pytest.fixture(scope="session")
def field():
    """Real recordings, logs and models, as docs/development.md describes them."""
    if not (folder := os.environ.get("UNDERSTUDY_FIELD_DATA")):
        pytest.skip("UNDERSTUDY_FIELD_DATA is not set")
    return ROOT / folder
