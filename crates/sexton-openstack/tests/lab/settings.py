"""The configuration file of each service."""

import configparser
import sys
from pathlib import Path
from typing import Any

REGION, PASSWORD = "RegionOne", "lab"


def write(name: str, folder: Path, urls: dict[str, str]) -> None:
    etc = Path(sys.prefix, "etc", name)
    admin = {
        "auth_type": "password",
        "auth_url": f"{urls['keystone']}/v3",
        "username": "admin",
        "password": PASSWORD,
        "project_name": "admin",
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }
    settings: dict[str, dict[str, Any]] = {
        "common": {
            "DEFAULT": {"host": "lab", "transport_url": "fake:/", "state_path": folder},
            "database": {"sqlite_synchronous": False, "pool_timeout": ""},
            "keystone_authtoken": {**admin, "www_authenticate_uri": admin["auth_url"]},
            "oslo_concurrency": {"lock_path": folder},
        },
        "keystone": {
            "identity": {"password_hash_rounds": 4},
            "fernet_tokens": {"key_repository": folder / "keys"},
            "fernet_receipts": {"key_repository": folder / "keys"},
            "credential": {"key_repository": folder / "keys"},
        },
        "neutron": {
            "DEFAULT": {
                "core_plugin": "ml2",
                "service_plugins": "router",
                "api_paste_config": etc / "api-paste.ini",
                "dhcp_agent_notification": False,
                "notify_nova_on_port_status_changes": False,
                "notify_nova_on_port_data_changes": False,
            },
            "ml2": {"type_drivers": "local", "extension_drivers": "port_security"},
        },
        "cinder": {
            "DEFAULT": {
                "enabled_backends": "fake",
                "api_paste_config": etc / "api-paste.ini",
                "resource_query_filters_file": etc / "resource_filters.json",
                # No filter for capacity, since the fake backend claims only 5 GiB; and no heartbeats.
                "scheduler_default_filters": "AvailabilityZoneFilter,CapabilitiesFilter",
                "scheduler_driver_init_wait_time": 1,
                "report_interval": 0,
                "periodic_interval": 0,
                "service_down_time": 10**8,
            },
            "fake": {"volume_driver": "cinder.tests.fake_driver.FakeLoggingVolumeDriver", "target_helper": "fake"},
        },
        "octavia": {
            "service_auth": admin,
            "neutron": {**admin, "endpoint_override": urls["neutron"]},
            "oslo_messaging": {"topic": "octavia"},
            "task_flow": {"engine": "serial"},
            "controller_worker": {
                "amphora_driver": "amphora_noop_driver",
                "compute_driver": "compute_noop_driver",
                "image_driver": "image_noop_driver",
                "network_driver": "allowed_address_pairs_driver",
                "client_ca": folder / "ca.crt",
            },
            "certificates": {
                "cert_manager": "noop_cert_manager",
                "ca_certificate": folder / "ca.crt",
                "ca_private_key": folder / "ca.key",
                "ca_private_key_passphrase": PASSWORD,
            },
        },
    }
    config = configparser.ConfigParser(interpolation=None)
    config.read_dict(settings["common"])
    config.read_dict({"database": {"connection": f"sqlite:///{folder}/{name}.db"}})
    config.read_dict(settings[name])
    with (folder / f"{name}.conf").open("w") as file:
        config.write(file)
