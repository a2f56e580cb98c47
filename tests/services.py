"""A real S3 server and a real Ray cluster, on loopback."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

WEED = shutil.which("weed")
KEY, SECRET, READER = "testkey0001", "testsecret0001", "readerkey0001"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in sockets]


@contextmanager
def running(command, log, **options):
    """With all its children."""
    with Path(log).open("w") as file:
        process = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


@contextmanager
def seaweedfs(folder):
    """Gives the environment for a server that has the bucket `banks`."""
    import boto3
    from botocore.config import Config

    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
        for key, actions in {
            KEY: ["Admin", "Read", "Write", "List"],
            READER: ["Read", "List"],
        }.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [WEED, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += [f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.raftHashicorp", "-master.electionTimeout=1s", "-volume.max=100"]
    command += ["-master.volumeSizeLimitMB=1000", "-volume.minFreeSpace=0"]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    once = Config(retries={"total_max_attempts": 1})
    client = boto3.Session(KEY, SECRET).client(
        "s3", "us-east-1", endpoint_url=endpoint, config=once
    )

    def is_ready():
        with suppress(Exception):
            client.create_bucket(Bucket="banks")
        with suppress(Exception):
            return client.put_object(Bucket="banks", Key="ready", Body=b"x" * 9999)

    with running(command + [f"-{name}={port}" for name, port in ports.items()], folder / "log"):
        wait_for(is_ready)
        yield {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


_NODE = "127.0.0.2"  # Ray would put the machine's public address in place of 127.0.0.1
RAY_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # for one node; on Linux too
RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@contextmanager
def ray_cluster(folder):
    """Two nodes of one core each. Gives the head's address."""
    (port,) = free_ports(1)
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"]
    start += ["--num-gpus=0", "--disable-usage-stats", f"--node-ip-address={_NODE}"]
    start += ["--object-store-memory=200000000", "--min-worker-port=0", "--max-worker-port=0"]
    start += ["--dashboard-agent-listen-port=0"]
    roles = [
        ["--head", f"--port={port}", "--include-dashboard=false"],
        [f"--address={_NODE}:{port}"],
    ]
    environment = os.environ | RAY_ENVIRONMENT | {"PYTHONUNBUFFERED": "1"}
    with ExitStack() as stack:
        for number, role in enumerate(roles):
            log = folder / f"node-{number}.log"
            node = stack.enter_context(running(start + role, log, env=environment))
            wait_for(lambda log=log, node=node: node.poll() or "runtime started" in log.read_text())
            assert node.poll() is None, log.read_text()
        yield f"{_NODE}:{port}"
