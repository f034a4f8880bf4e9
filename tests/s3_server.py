"""SeaweedFS as an S3 server on loopback."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pyarrow.fs
from lab import free_ports, listens, running, wait_until

KEY, SECRET = "test-key", "test-secret"


@contextmanager
def s3_server(weed):
    """Runs it in the current folder with a bucket `lab`, points the AWS_ variables at it, and gives a client."""
    Path("weed").mkdir()
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    Path("users.json").write_text(json.dumps({"identities": [user]}))
    names = [f"-{part}.port{kind}" for part in ["s3", "master", "volume", "filer"] for kind in ["", ".grpc"]]
    ports = free_ports(len(names))
    flags = [f"{name}={port}" for name, port in zip(names, ports, strict=True)]
    flags += ["-ip=127.0.0.1", "-dir=weed", "-s3", "-s3.config=users.json", "-s3.port.iceberg=0"]
    flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=32"]
    endpoint = f"http://127.0.0.1:{ports[0]}"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ |= {"AWS_ENDPOINT": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    os.environ |= {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}
    with running(weed, "server", *flags, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_until(lambda: listens(ports[0]))
        s3 = pyarrow.fs.S3FileSystem(
            endpoint_override=endpoint,
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            allow_bucket_creation=True,
        )
        s3.create_dir("lab")
        yield s3
