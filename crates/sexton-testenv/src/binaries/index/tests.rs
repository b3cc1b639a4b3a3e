use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use sha2::{Digest, Sha512};
use tar::EntryType::{self, Link, Regular, Symlink};

use super::*;
use crate::binaries::store::{Store, hex};
use crate::binaries::tests::{TestHome, fill};
use crate::binaries::{Binaries, BinaryOptions, controller_manager_beside};

/// A kind, a path, and the content or the link's target.
type Member<'a> = (EntryType, &'a str, &'a str);

const VALID: [Member; 3] = [
    (Regular, "controller-tools/envtest/etcd", "etcd"),
    (Regular, "controller-tools/envtest/kube-apiserver", "kube-apiserver"),
    (Regular, "controller-tools/envtest/kubectl", "kubectl"),
];

fn archive(members: &[Member]) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for &(kind, path, text) in members {
        let mut header = tar::Header::new_gnu();
        let (content, target) = if kind == Regular { (text, "") } else { ("", text) };
        // The setters refuse the paths that these tests need.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn release(version: &str, platform: &str, hash: &str, link: &str) -> String {
    format!("  v{version}:\n    envtest-v{version}-{platform}.tar.gz:\n      hash: {hash}\n      selfLink: {link}\n")
}

const VERSIONS: [&str; 4] = ["1.34.3", "1.35.0", "1.35.2", "1.36.0-beta.0"];

/// An index with those versions, on loopback.
struct IndexServer {
    address: SocketAddr,
    requests: Arc<AtomicUsize>,
    server: Option<JoinHandle<()>>,
}

impl IndexServer {
    fn serving(members: &[Member]) -> Self {
        Self::new(archive(members), archive(members))
    }

    /// The index has the hash of `promised`, and the reply its length.
    fn new(promised: Vec<u8>, sent: Vec<u8>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let link = format!("http://user:secret@{address}/archive?secret");
        let releases =
            VERSIONS.map(|version| release(version, &go_platform(), &hex(&Sha512::digest(&promised)), &link));
        let index = format!("releases:\n{}", releases.concat());
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&requests);
        let server = thread::spawn(move || {
            for mut stream in listener.incoming().map(|stream| stream.unwrap()) {
                let lines = BufReader::new(&stream).lines().map(|line| line.unwrap());
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let (length, body) = match head.split(' ').nth(1) {
                    None => return,
                    Some("/index.yaml") => (index.len(), index.as_bytes()),
                    Some(_) => (promised.len(), &sent[..]),
                };
                counter.fetch_add(1, SeqCst);
                write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n").unwrap();
                stream.write_all(body).unwrap();
            }
        });
        Self { address, requests, server: Some(server) }
    }

    fn url(&self) -> String {
        format!("http://{}/index.yaml", self.address)
    }

    async fn locate(&self, home: &TestHome, offline: bool) -> Result<Binaries> {
        Binaries::locate_in(&BinaryOptions { version: None, offline, index: Some(self.url()) }, &home.environment).await
    }

    async fn assert_refused(&self, cause: &str) {
        let home = TestHome::new();
        let message = self.locate(&home, false).await.unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        let entry = Store::of_index(&home.cache(), &self.url()).entry(Version(1, 34, 3));
        let left: Vec<_> = entry.parent().unwrap().read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        assert_eq!(left, [entry.with_added_extension("lock")]);
    }
}

impl Drop for IndexServer {
    fn drop(&mut self) {
        // A connection without a request ends the server.
        let _ = TcpStream::connect(self.address);
        let _ = self.server.take().map(JoinHandle::join);
    }
}

#[tokio::test]
async fn an_index_is_asked_once_and_never_offline() {
    let (index, home) = (IndexServer::serving(&VALID), TestHome::new());
    assert!(index.locate(&home, true).await.unwrap_err().to_string().contains("offline"));
    assert_eq!(index.requests.load(SeqCst), 0);

    for offline in [false, false, true] {
        let found = index.locate(&home, offline).await.unwrap();
        assert!(controller_manager_beside(&found.api_server).is_err());
        let contents = [found.etcd, found.api_server, found.kubectl].map(|path| fs::read_to_string(path).unwrap());
        assert_eq!(contents, PROGRAMS);
        assert_eq!(index.requests.load(SeqCst), 2);
    }
}

#[tokio::test]
async fn an_index_shares_its_binaries_with_no_other_source() {
    let home = TestHome::new();
    let first = IndexServer::serving(&VALID);
    first.locate(&home, false).await.unwrap();
    let without_index = BinaryOptions { offline: true, ..BinaryOptions::default() };
    assert!(Binaries::locate_in(&without_index, &home.environment).await.is_err());

    fill(Store::pinned(&home.cache()).entry(Version(1, 34, 3)));
    fill(home.environment.setup_envtest_store().unwrap().entry(Version(1, 34, 3)));
    let second = IndexServer::serving(&[&VALID[..], &[(Regular, "./kube-controller-manager", "patched")]].concat());
    let found = second.locate(&home, false).await.unwrap();
    assert_eq!(fs::read_to_string(controller_manager_beside(&found.api_server).unwrap()).unwrap(), "patched");
}

#[tokio::test]
async fn a_wrong_hash_caches_nothing() {
    let mut other = archive(&VALID);
    other[4] ^= 1;
    IndexServer::new(other, archive(&VALID)).assert_refused("its SHA-512 is").await;
}

#[tokio::test]
async fn a_cut_download_caches_nothing() {
    IndexServer::new(archive(&VALID), archive(&VALID)[..50].to_vec()).assert_refused("disconnected").await;
}

#[tokio::test]
async fn an_archive_that_leaves_its_folder_is_refused() {
    let outside = tempfile::tempdir().unwrap();
    let absolute = format!("{}/x", outside.path().display());
    let escapes = [
        (Regular, "../x", "x"),
        (Regular, "a/../../x", "x"),
        (Regular, absolute.as_str(), "x"),
        (Symlink, "link", absolute.as_str()),
        (Symlink, "link", "../x"),
        (Link, "link", "../x"),
    ];
    for escape in escapes {
        IndexServer::serving(&[&VALID[..], &[escape]].concat())
            .assert_refused("leads out of the archive's folder")
            .await;
    }
    IndexServer::serving(&[(Regular, "../\x1b[2J", "x")]).assert_refused(r"../\u{1b}[2J leads out").await;
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn each_program_must_be_one_plain_file() {
    IndexServer::serving(&[VALID[0], VALID[1], (Symlink, "kubectl", "etcd")]).assert_refused("has no kubectl").await;
    IndexServer::serving(&[&VALID[..], &[(Regular, "etcd", "x")]].concat()).assert_refused("has etcd twice").await;
}

#[test]
fn the_newest_release_for_the_platform_is_chosen() {
    let offers = [
        ("1.33.2", "darwin-arm64"),
        ("1.33.10", "darwin-arm64"),
        ("1.33.11", "linux-arm64"),
        ("1.33.12-rc.0", "darwin-arm64"),
        ("1.33.13/../..", "darwin-arm64"),
        ("1.34.0", "darwin-arm64"),
    ];
    let releases = offers.map(|(version, platform)| release(version, platform, &"A".repeat(128), "https://a.test/"));
    let index = format!("releases:\n{}", releases.concat());
    let chosen =
        |text| choose(index.as_bytes(), VersionSelector::parse(text).unwrap(), "darwin-arm64").map(|found| found.0);
    assert_eq!(chosen("1.33"), Ok(Version(1, 33, 10)));
    assert_eq!(chosen("1.33.2"), Ok(Version(1, 33, 2)));
    assert_eq!(chosen("1.33.11").unwrap_err(), "the index has no Kubernetes 1.33.11 for darwin-arm64");
}

#[test]
fn a_malformed_index_is_refused() {
    let with = |hash: &str, link| format!("releases:\n{}", release("1.34.0", "linux-arm64", hash, link));
    let cases = [
        ("<html>".to_owned(), "not a release index"),
        (with("abc", "https://a.test/"), "not a SHA-512 digest"),
        (with(&"a".repeat(128), "file:///archive.tar.gz"), "not an http:// or https:// URL"),
    ];
    for (index, cause) in cases {
        let reason = choose(index.as_bytes(), VersionSelector::DEFAULT, "linux-arm64").err().unwrap();
        assert!(reason.contains(cause), "{reason}");
    }
}

#[tokio::test]
async fn any_later_version_that_the_index_has_is_fetched() {
    let (server, home) = (IndexServer::serving(&VALID), TestHome::new());
    let locate = async |version: &str| {
        let options = BinaryOptions { version: Some(version.into()), offline: false, index: Some(server.url()) };
        Binaries::locate_in(&options, &home.environment).await
    };
    let store = Store::of_index(&home.cache(), &server.url());
    assert_eq!(locate("1.35").await.unwrap().etcd, store.entry(Version(1, 35, 2)).join("etcd"));
    assert_eq!(locate("1.35.0").await.unwrap().etcd, store.entry(Version(1, 35, 0)).join("etcd"));
    let message = locate("1.36").await.unwrap_err().to_string();
    assert!(message.contains("the index has no Kubernetes 1.36"), "{message}");
}
