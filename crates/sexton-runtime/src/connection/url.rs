//! The parts of a server's or a proxy's URL.

use http::Uri;

/// The user and the password before the host, decoded.
pub(crate) fn user_info(url: &Uri) -> Option<(String, String)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    Some((decode(user), decode(password)))
}

/// Drops the query as well, which is never sent and could hold a secret too.
pub(super) fn without_user_info(url: &Uri) -> String {
    format!("{}://{}{}", url.scheme_str().unwrap_or_default(), address(url), url.path().trim_end_matches('/'))
}

/// `Uri` takes a port that is no number for none.
pub(super) fn has_bad_port(url: &Uri) -> bool {
    url.port().is_none() && address(url).trim_end_matches(':') != url.host().unwrap_or_default()
}

fn address(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}
