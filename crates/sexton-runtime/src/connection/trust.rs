//! Checks on a kubeconfig from a Secret or the like, whose author may not be trusted with this machine.

use super::error::ConnectError;
use super::kubeconfig::{Kubeconfig, syntax_error};

/// Far more than a cluster, a user and their certificates take.
const MAX_BYTES: usize = 256 << 10;

/// What a kubeconfig may ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trust {
    /// Only what it holds itself. A plugin would run its author's command here, and a path would send a local file,
    /// such as this pod's own token, to its author's server.
    #[default]
    Untrusted,
    /// Exec plugins, auth providers and local files too.
    Full,
}

pub(super) fn parse(bytes: &[u8], trust: Trust) -> Result<Kubeconfig, ConnectError> {
    if bytes.len() > MAX_BYTES {
        return Err(ConnectError::of_kubeconfig(format!("it is larger than {} KiB", MAX_BYTES >> 10)));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(ConnectError::of_kubeconfig("it is not text"));
    }
    // Aliases could make a small text huge.
    let options = serde_saphyr::options! { budget: serde_saphyr::budget! { max_aliases: 0 } };
    if let Err(error) = serde_saphyr::from_multiple_with_options::<serde::de::IgnoredAny>(&text, options) {
        return Err(ConnectError::of_kubeconfig(format!("{}, or has a YAML alias", syntax_error(&error))));
    }
    let file = Kubeconfig::parse(&text).map_err(ConnectError::of_kubeconfig)?;
    match local_access(&file).filter(|_| trust != Trust::Full) {
        Some(what) => Err(ConnectError::of_kubeconfig(format!("it is not trusted with {what}"))),
        None => Ok(file),
    }
}

/// The first setting that runs a command or reads a file on this machine.
fn local_access(file: &Kubeconfig) -> Option<&'static str> {
    let clusters = file.clusters.0.iter().filter_map(|named| named.cluster.as_ref());
    let of_clusters =
        clusters.map(|cluster| (cluster.certificate_authority.get().is_some(), "the path certificate-authority"));
    let of_users = file.users.0.iter().filter_map(|named| named.user.as_ref()).flat_map(|user| {
        [
            (user.exec.is_some(), "an exec plugin"),
            (user.auth_provider.is_some(), "an auth provider"),
            (user.token_file.get().is_some(), "the path tokenFile"),
            (user.client_certificate.get().is_some(), "the path client-certificate"),
            (user.client_key.get().is_some(), "the path client-key"),
        ]
    });
    of_clusters.chain(of_users).find_map(|(is_used, what)| is_used.then_some(what))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trusted_kubeconfig_may_reach_this_machine() {
        let table = [
            ("users: [{name: a, user: {token: t, tokenFile: ''}}]", None),
            ("users: [{name: a, user: {exec: {command: sh}}}]", Some("exec plugin")),
            ("users: [{name: a, user: {auth-provider: {name: gcp}}}]", Some("auth provider")),
            ("users: [{name: a, user: {token: t, tokenFile: /token}}]", Some("tokenFile")),
            ("users: [{name: a, user: {client-certificate: c}}]", Some("client-certificate")),
            ("users: [{name: a, user: {}}]\n---\nusers: [{name: b, user: {client-key: k}}]", Some("client-key")),
            ("clusters: [{name: a, cluster: {certificate-authority: /ca}}]", Some("certificate-authority")),
        ];
        for (text, refusal) in table {
            let message = parse(text.as_bytes(), Trust::Untrusted).err().map(|error| error.to_string());
            assert_eq!(message.map(|each| each.ends_with(refusal.unwrap_or("?"))), refusal.map(|_| true), "{text}");
            assert!(parse(text.as_bytes(), Trust::Full).is_ok(), "{text}");
        }
    }

    #[test]
    fn a_byte_order_mark_selects_the_encoding() {
        let text = "\u{feff}current-context: é\r\n";
        let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
        for bytes in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(parse(&bytes, Trust::Untrusted).unwrap().current_context.get(), Some("é"));
        }
        assert!(parse(b"current-context: \xe9", Trust::Untrusted).is_err());
    }

    #[test]
    fn what_is_too_large_or_broken_is_refused_without_being_quoted() {
        let bomb = "a: &a [secret]\nb: [*a, *a]".to_owned();
        for text in
            [format!("# secret{}", " ".repeat(MAX_BYTES)), "users: [secret".into(), "users: secret".into(), bomb]
        {
            let message = parse(text.as_bytes(), Trust::Full).err().map(|error| error.to_string());
            assert!(message.is_some_and(|each| !each.contains("secret")), "{text:.40}");
        }
    }
}
