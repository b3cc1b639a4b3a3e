//! The pinned packages of conda-forge, for linux-64.

use std::path::PathBuf;

use rattler_conda_types::{Channel, ChannelConfig, Subdir};

use super::download::{Checksum, Package};
use super::version::{PINNED, Version};
use super::{CONTROLLER_MANAGER, HELM_VERSION};

/// A package's expected size and digest.
#[derive(Clone, Copy)]
struct Pin {
    bytes: u64,
    sha256: &'static str,
}

const ETCD: Pin = Pin { bytes: 23_939_076, sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4" };
const HELM: Pin = Pin { bytes: 14_583_884, sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b" };

struct Release {
    build: &'static str,
    server: Pin,
    client: Pin,
}

/// In the order of [`PINNED`].
const RELEASES: [Release; PINNED.len()] = [
    Release {
        build: "h6d84b8b_0",
        server: Pin { bytes: 64_643_914, sha256: "ff4ff75dcfa1b8642d89129c31eca5b10898364553d1e4a8815766a5e8a636f8" },
        client: Pin { bytes: 23_709_935, sha256: "88cc0f8eec6115f9139d5d30ebad3f3e1c67480bb327ace3e45e1853258b5a56" },
    },
    Release {
        build: "h6d84b8b_0",
        server: Pin { bytes: 65_924_878, sha256: "2eef4c59ad4505b7b42c3e5aff72bb62fffa1d1c58f8ed8c90a339ff5f58cf6d" },
        client: Pin { bytes: 23_829_497, sha256: "387729132844fb0c71fce73adeb1502a05d52b1ec94299d3794b7d842e96cc0c" },
    },
    Release {
        build: "hc050d84_0",
        server: Pin { bytes: 73_267_196, sha256: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9" },
        client: Pin { bytes: 26_160_218, sha256: "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1" },
    },
    Release {
        build: "h6950dcc_0",
        server: Pin { bytes: 62_080_794, sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907" },
        client: Pin { bytes: 26_335_888, sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e" },
    },
];

pub(super) fn kubernetes(version: Version) -> Vec<Package> {
    let position = PINNED.iter().position(|pinned| *pinned == version).expect("the version is a pinned one");
    let Release { build, server, client } = RELEASES[position];
    vec![
        package("etcd-3.4.16-ha8f183a_0.tar.bz2".to_owned(), ETCD, &["etcd"]),
        package(format!("kubernetes-server-{version}-{build}.conda"), server, &["kube-apiserver", CONTROLLER_MANAGER]),
        package(format!("kubernetes-client-{version}-{build}.conda"), client, &["kubectl"]),
    ]
}

pub(super) fn helm() -> Vec<Package> {
    vec![package(format!("kubernetes-helm-{HELM_VERSION}-h519d9b9_0.conda"), HELM, &["helm"])]
}

fn package(file_name: String, Pin { bytes, sha256 }: Pin, programs: &'static [&'static str]) -> Package {
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::from("/")));
    let url = format!("{}/{file_name}", channel.platform_url(Subdir::Linux64).to_string().trim_end_matches('/'));
    Package { url, file_name, bytes: Some(bytes), checksum: Checksum::Sha256(sha256.to_owned()), programs }
}
