use std::io::{BufRead, BufReader, Cursor};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tempfile::TempDir;

use super::*;

const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];

#[derive(Clone, Copy, Debug)]
enum Reply {
    Whole,
    Cut,
    Corrupt,
    Endless,
    NotFound,
}

struct Archive {
    file_name: &'static str,
    programs: &'static [&'static str],
    content: Vec<u8>,
    sha256: String,
}

/// A channel with one package of each format, and an empty cache.
struct Fixture {
    archives: [Archive; 2],
    listener: TcpListener,
    requests: AtomicUsize,
    cache: TempDir,
}

/// Each program's content is its name.
fn tar(programs: &[&str]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for name in ["unwanted"].iter().chain(programs) {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        tar.append_data(&mut header, format!("bin/{name}"), name.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

impl Fixture {
    fn new() -> Self {
        let mut old_format = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        old_format.write_all(&tar(&PROGRAMS[..1])).unwrap();
        let mut new_format = zip::ZipWriter::new(Cursor::new(Vec::new()));
        new_format.start_file("pkg-kubernetes.tar.zst", zip::write::SimpleFileOptions::default()).unwrap();
        zstd::stream::copy_encode(&tar(&PROGRAMS[1..])[..], &mut new_format, 0).unwrap();

        let archive = |file_name, programs, content: Vec<u8>| {
            let sha256 = hex(&Sha256::digest(&content));
            Archive { file_name, programs, content, sha256 }
        };
        Self {
            archives: [
                archive("etcd.tar.bz2", &PROGRAMS[..1], old_format.finish().unwrap()),
                archive("kubernetes.conda", &PROGRAMS[1..], new_format.finish().unwrap().into_inner()),
            ],
            listener: TcpListener::bind("127.0.0.1:0").unwrap(),
            requests: AtomicUsize::new(0),
            cache: tempfile::tempdir().unwrap(),
        }
    }

    fn address(&self) -> SocketAddr {
        self.listener.local_addr().unwrap()
    }

    fn entry(&self) -> PathBuf {
        self.cache.path().join("1.2.3")
    }

    /// Runs `client` while the channel gives the reply that `script` has for each request's number.
    fn serving<T: Send>(&self, script: impl Fn(usize) -> Reply + Sync, client: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            scope.spawn(|| while self.answer(self.listener.accept().unwrap().0, &script) {});
            let outcome = scope.spawn(client).join();
            // A connection without a request ends the server.
            TcpStream::connect(self.address()).unwrap();
            outcome.unwrap()
        })
    }

    fn answer(&self, mut stream: TcpStream, script: impl Fn(usize) -> Reply) -> bool {
        let head: String = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|l| !l.is_empty()).collect();
        let Some(archive) = self.archives.iter().find(|archive| head.contains(archive.file_name)) else { return false };
        let whole = &archive.content[..];
        let (status, length, mut body): (_, _, Box<dyn Read>) = match script(self.requests.fetch_add(1, SeqCst)) {
            Reply::Whole => (200, whole.len(), Box::new(whole)),
            Reply::Cut => (200, whole.len(), Box::new(&whole[..whole.len() / 2])),
            Reply::Corrupt => (200, whole.len(), Box::new(b"?".chain(&whole[1..]))),
            Reply::Endless => (200, 1 << 40, Box::new(whole.chain(io::repeat(0)))),
            Reply::NotFound => (404, 0, Box::new(io::empty())),
        };
        write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n").unwrap();
        // The client may hang up early.
        let _ = io::copy(&mut body, &mut stream);
        true
    }

    fn fill_unless(&self, is_cancelled: &dyn Fn() -> bool) -> Result<()> {
        let packages = self.archives.each_ref().map(|archive| Package {
            url: format!("http://{}/{}", self.address(), archive.file_name),
            file_name: archive.file_name.to_owned(),
            bytes: Some(archive.content.len() as u64),
            checksum: Checksum::Sha256(archive.sha256.clone()),
            programs: archive.programs,
        });
        Download { title: "the programs", packages: &packages, is_cancelled }.fill(&self.entry())
    }

    fn fill(&self) -> Result<()> {
        self.fill_unless(&|| false)
    }

    #[track_caller]
    fn assert_filled(&self) {
        assert_eq!(names_in(self.cache.path()), ["1.2.3", "1.2.3.lock"]);
        assert_eq!(names_in(&self.entry()), PROGRAMS);
        for name in PROGRAMS {
            let program = self.entry().join(name);
            assert_eq!(fs::read_to_string(&program).unwrap(), name);
            assert_eq!(program.metadata().unwrap().permissions().mode() & 0o100, 0o100);
        }
    }

    #[track_caller]
    fn assert_empty(&self) {
        assert_eq!(names_in(self.cache.path()), ["1.2.3.lock"]);
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = folder.read_dir().unwrap().map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_bad_download_caches_nothing_and_the_next_succeeds() {
    let faults = [
        (Reply::Cut, "disconnected"),
        (Reply::Corrupt, "SHA-256"),
        (Reply::Endless, "SHA-256"),
        (Reply::NotFound, "404"),
    ];
    for (fault, cause) in faults {
        let fixture = Fixture::new();
        let script = |request| if request == 0 { Reply::Whole } else { fault };
        let message = fixture.serving(script, || fixture.fill()).unwrap_err().to_string();
        assert!(message.contains("/kubernetes.conda") && message.contains(cause), "{fault:?}: {message}");
        fixture.assert_empty();

        fixture.serving(|_| Reply::Whole, || fixture.fill()).unwrap();
        fixture.assert_filled();
    }
}

#[test]
fn one_dropped_connection_is_retried() {
    let fixture = Fixture::new();
    fixture.serving(|request| if request == 0 { Reply::Cut } else { Reply::Whole }, || fixture.fill()).unwrap();
    fixture.assert_filled();
}

#[test]
fn many_at_once_download_once() {
    let fixture = Fixture::new();
    let fill_and_use = || {
        fixture.fill().unwrap();
        fixture.assert_filled();
    };
    fixture.serving(|_| Reply::Whole, || thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(fill_and_use)))));
    assert_eq!(fixture.requests.load(SeqCst), fixture.archives.len());
}

#[test]
fn cancelling_while_unpacking_caches_nothing() {
    let fixture = Fixture::new();
    let half_unpacked = || fixture.cache.path().join("1.2.3.partial/etcd").exists();
    let error = fixture.serving(|_| Reply::Whole, || fixture.fill_unless(&half_unpacked)).unwrap_err();
    assert!(error.to_string().ends_with("cancelled"), "{error}");
    fixture.assert_empty();
}

#[test]
fn what_a_killed_run_left_and_a_damaged_entry_are_replaced() {
    let fixture = Fixture::new();
    for folder in [fixture.entry(), fixture.cache.path().join("1.2.3.partial")] {
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("etcd"), "half").unwrap();
    }
    fixture.serving(|_| Reply::Whole, || fixture.fill()).unwrap();
    fixture.assert_filled();
}

#[test]
fn a_package_without_its_program_caches_nothing() {
    let mut fixture = Fixture::new();
    fixture.archives[1].programs = &["kubectl", "kubelet"];
    let error = fixture.serving(|_| Reply::Whole, || fixture.fill()).unwrap_err();
    assert!(error.to_string().ends_with("the package has no kubelet"), "{error}");
    fixture.assert_empty();
}
