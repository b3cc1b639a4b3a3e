"""A throwaway OpenStack on loopback: the real Keystone, Neutron, Cinder and Octavia, over drivers that do nothing.

It prints each service's address as JSON once all are ready. When its input closes, it ends them and removes its files.
"""

import base64
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import settings

SERVICES = ("keystone", "neutron", "cinder", "octavia")


def make_keys(folder: Path) -> None:
    (folder / "keys").mkdir(mode=0o700)
    (folder / "keys" / "0").write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
    command = f"openssl req -x509 -newkey rsa:2048 -passout pass:{settings.PASSWORD} -subj /CN=lab -keyout ca.key"
    subprocess.run([*command.split(), "-out", "ca.crt"], cwd=folder, check=True, capture_output=True)


def spawn(name: str, folder: Path, listener: socket.socket) -> subprocess.Popen[bytes]:
    with listener, (folder / f"{name}.log").open("w") as log:
        return subprocess.Popen(
            [sys.executable, Path(__file__).with_name("service.py"), name, folder, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            env={**os.environ, "HOME": str(folder), "no_proxy": "*"},
        )


def main(folder: Path) -> None:
    make_keys(folder)
    listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in SERVICES}
    addresses = {name: f"127.0.0.1:{listener.getsockname()[1]}" for name, listener in listeners.items()}
    for name in SERVICES:
        settings.write(name, folder, {each: f"http://{address}" for each, address in addresses.items()})
    processes = {name: spawn(name, folder, listener) for name, listener in listeners.items()}
    try:
        for name, process in processes.items():
            while not (folder / f"{name}.ready").exists():
                if process.poll() is not None:
                    sys.exit(f"{name} did not start:\n{(folder / f'{name}.log').read_text()[-4000:]}")
                time.sleep(0.1)
        print(json.dumps(addresses), flush=True)
        sys.stdin.read()
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="sexton-openstack-") as temporary:
        main(Path(temporary))
