"""Runs Ray on loopback until its input ends. It prints the address."""

import sys
import tempfile

import ray

with tempfile.TemporaryDirectory(prefix="ray") as folder:  # short enough for a socket's path
    context = ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=100 << 20,
        _temp_dir=folder,
    )
    print(context.address_info["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown()
