"""One service of the lab, with SQLite for a database and its workers as threads, so that no message broker is needed.

Each `start_*` makes a database and returns a WSGI application.
"""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from settings import PASSWORD, REGION

load: Callable[[str], Any] = importlib.import_module


def start_keystone() -> Any:
    application = load("keystone.wsgi.api").application
    load("keystone.common.sql.upgrades").offline_sync_database_to_version()
    load("keystone.server.backends").load_backends = lambda: None  # They are loaded, and cannot be loaded twice.
    first = load("keystone.cmd.bootstrap").Bootstrapper()
    first.admin_username = first.project_name = first.admin_role_name = "admin"
    first.admin_password, first.region_id = PASSWORD, REGION
    first.bootstrap()
    return application


def start_neutron() -> Any:
    load("neutron.server").boot_server(lambda: None)
    # The migrations are written for MySQL.
    engine = load("neutron_lib.db.api").CONTEXT_WRITER.get_engine()
    load("neutron.db.migration.models.head").get_metadata().create_all(engine)
    return load("neutron.server.api").api_server()


def start_cinder() -> Any:
    os.environ["OS_CINDER_DISABLE_EVENTLET_PATCHING"] = "true"
    load("cinder.objects").register_all()
    load("cinder.common.config").CONF(sys.argv[1:], project="cinder")
    load("cinder.db.migration").db_sync()
    application = load("cinder.wsgi.api").application
    create = load("cinder.service").Service.create
    create(binary="cinder-scheduler").start()
    create(binary="cinder-volume", host="lab@fake", service_name="fake").start()
    return application


def start_octavia() -> Any:
    # The no-op compute driver is taught Nova's dealings with ports, so that a balancer has real ones in Neutron.
    def neutron() -> Any:
        return load("octavia.common.clients").NeutronAuth.get_neutron_client().network

    def attach(_: Any, compute_id: str, port_id: str, **__: Any) -> Any:
        port = neutron().update_port(port_id, device_id=compute_id)
        return SimpleNamespace(net_id=port.network_id, port_id=port_id, fixed_ips=port.fixed_ips)

    def detach(_: Any, compute_id: str, port_id: str | None = None) -> None:
        for port in list(neutron().ports(device_id=compute_id, id=port_id)):
            neutron().update_port(port, device_id="")

    nova = load("octavia.compute.drivers.noop_driver.driver").NoopComputeDriver
    nova.attach_network_or_port, nova.detach_port, nova.delete = attach, detach, detach
    # Foreign keys stay off: the tables of allowed values are filled only by the migrations, which are skipped.
    database = load("octavia.db.api")
    database._create_facade_lazily()
    database.enginefacade.configure(sqlite_fk=False)
    application = load("octavia.wsgi.api").application
    load("octavia.db.models").base_models.BASE.metadata.create_all(database.get_engine())
    load("octavia.controller.queue.v2.consumer").ConsumerService(0, load("oslo_config.cfg").CONF).run()
    return application


def loopback_only(event: str, args: tuple[Any, ...]) -> None:
    """An audit hook that stops a service before it can reach any other host."""
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = args if event == "socket.getaddrinfo" else args[1]
        if address[0] != "127.0.0.1":
            raise OSError(f"the lab stays on loopback, and {address} is not")


def exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def serve(name: str, folder: str, listening_socket: str) -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    sys.addaudithook(loopback_only)
    # These would open a socket towards an outside address, to learn this machine's own.
    netutils = load("oslo_utils.netutils")
    netutils.get_my_ipv4, netutils.get_my_ipv6 = lambda: "127.0.0.1", lambda: "::1"
    backend = load("oslo_service.backend")
    backend.init_backend(backend.BackendType.THREADING)
    sys.argv[1:] = [f"--config-file={folder}/{name}.conf"]

    # SQLite has one writer, so requests and jobs take turns. A job whose sender waits for it shares the sender's turn.
    turn, server = threading.Lock(), load("oslo_messaging.rpc.server").RPCServer
    work = server._process_incoming

    def job(self: Any, messages: Any) -> None:
        if messages[0]._reply_q:
            work(self, messages)
            return
        with turn:
            work(self, messages)

    def request(environ: Any, respond: Any) -> Any:
        with turn:
            return list(application(environ, respond))

    server._process_incoming = job
    with turn:
        application = globals()[f"start_{name}"]()
    listener = load("werkzeug.serving").make_server("127.0.0.1", 0, request, threaded=True, fd=int(listening_socket))
    Path(folder, f"{name}.ready").touch()
    listener.serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])
