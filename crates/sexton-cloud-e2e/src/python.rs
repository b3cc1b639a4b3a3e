//! Installs Python packages for tests.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The interpreter of a virtual environment in `folder`, which is made anew whenever the arguments for `pip install`
/// change.
pub fn python_with(folder: &Path, arguments: &[&str]) -> PathBuf {
    std::fs::create_dir_all(folder.parent().unwrap()).unwrap();
    let lock = File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let (python, record, wanted) = (folder.join("bin/python"), folder.join("installed"), arguments.join(" "));
    if !std::fs::read_to_string(&record).is_ok_and(|installed| installed == wanted) {
        let made = Command::new("python3").args(["-m", "venv", "--clear"]).arg(folder).status();
        assert!(made.is_ok_and(|status| status.success()), "these tests need python3 with its venv module");
        assert!(Command::new(&python).args(["-m", "pip", "install", "-q"]).args(arguments).status().unwrap().success());
        std::fs::write(record, wanted).unwrap();
    }
    python
}
