//! A bearer token in a file that someone else renews. kube's reader keeps the file's last line break, and so fails.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use http::HeaderValue;

use crate::sync::lock;

/// The kubelet renews a token at least two minutes before it expires.
const REREAD_INTERVAL: Duration = Duration::from_secs(50);

pub(super) struct TokenFile {
    path: PathBuf,
    last: Mutex<(HeaderValue, Instant)>,
}

impl TokenFile {
    pub(super) fn open(path: PathBuf) -> Result<Self, String> {
        let header = read(&path).map_err(|cause| format!("cannot read the token file {}: {cause}", path.display()))?;
        Ok(Self { path, last: Mutex::new((header, Instant::now())) })
    }

    /// The `Authorization` header. The last token stays in use if the file can no longer be read.
    pub(super) fn header(&self, now: Instant) -> HeaderValue {
        let (header, read_at) = &mut *lock(&self.last);
        if now.duration_since(*read_at) >= REREAD_INTERVAL {
            *read_at = now;
            if let Ok(renewed) = read(&self.path) {
                *header = renewed;
            }
        }
        header.clone()
    }
}

fn read(path: &std::path::Path) -> Result<HeaderValue, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    let token = Some(text.trim()).filter(|token| !token.is_empty()).ok_or("it is empty")?;
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| "it holds more than a token")?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewed_token_is_taken_up_and_an_emptied_file_is_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "old\n").unwrap();
        let (token, now) = (TokenFile::open(file.path().into()).unwrap(), Instant::now());
        std::fs::write(&file, "new\r\n").unwrap();
        assert_eq!(token.header(now), "Bearer old");
        assert_eq!(token.header(now + REREAD_INTERVAL), "Bearer new");
        std::fs::write(&file, "").unwrap();
        assert_eq!(token.header(now + 2 * REREAD_INTERVAL), "Bearer new");
    }
}
