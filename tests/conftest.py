import os
import secrets
import shutil
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from services import WEED, seaweedfs
from tiny import HANDBOOK, ROOT, save_embedder, save_model

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def pytest_collection_modifyitems(items):
    """The slow files start first, so that the two processes end together."""
    slow = ("test_docs", "test_examples", "test_ray", "test_sizes", "test_s3", "test_nothing_lost")
    items.sort(key=lambda item: item.path.stem not in slow)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def data():
    """The folder of public evaluation sets; docs/benchmarks.md says where to get them."""
    folder = Path(os.environ.get("HFYSTORE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the evaluation sets: set HFYSTORE_DATA")
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def tiny_embedder(tmp_path_factory):
    return save_embedder(tmp_path_factory.mktemp("embedder"))


@pytest.fixture(scope="session")
def empty_bank(tmp_path_factory, tiny_model, tiny_embedder):
    from hfystore import Bank

    return Bank.create(
        tmp_path_factory.mktemp("empty") / "bank", tiny_model, embedder=tiny_embedder
    )


@pytest.fixture
def bank(tmp_path, empty_bank):
    """An empty bank on the tiny models."""
    from hfystore import Bank

    shutil.copytree(empty_bank.path, tmp_path / "bank")
    with Bank.open(tmp_path / "bank") as opened:
        opened.edition.loaded = empty_bank.encoder  # saves loading it for each test
        yield opened


@pytest.fixture
def handbook(bank):
    """The example handbook on the tiny models."""
    bank.ingest(HANDBOOK)
    return bank


@pytest.fixture
def serve():
    """Starts servers on real sockets; returns each one's address."""
    import uvicorn

    from hfystore.server.running import listen

    running = []

    def start(app):
        socket = listen("127.0.0.1", 0, None)
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))
        running.append((server, thread := threading.Thread(target=server.run, args=([socket],))))
        thread.start()
        return f"http://127.0.0.1:{socket.getsockname()[1]}"

    yield start
    for server, thread in running:
        server.should_exit = True
        thread.join()


@pytest.fixture
def address(serve, handbook):
    """Of a server on the example handbook."""
    from hfystore.server.app import create_app

    return serve(create_app(handbook))


@pytest.fixture(scope="session")
def real_handbook(tmp_path_factory):
    """The example handbook on the default model. Tests must not change it."""
    from hfystore import Bank

    with Bank.create(tmp_path_factory.mktemp("real") / "bank") as opened:
        opened.ingest(HANDBOOK)
        yield opened


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not WEED:
        pytest.skip("needs SeaweedFS: see docs/contributing.md")
    with seaweedfs(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """A vacant address on a real server, with the environment that leads there."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (s3_server | {"HFYSTORE_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return f"s3://banks/{secrets.token_hex(4)}/kb"
