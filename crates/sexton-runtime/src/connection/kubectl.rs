//! Where kubectl reads a kubeconfig differently from kube.

use std::net::IpAddr;

use http::Uri;
use kube::config::{AuthInfo, Kubeconfig};
use serde_json::Value;

/// Go takes an empty string for an absent field, and skips line breaks in base64.
pub(super) fn normalise(file: &mut Kubeconfig) -> serde_json::Result<()> {
    file.current_context.take_if(|name| name.is_empty());
    file.kind.take_if(|kind| kind.is_empty());
    file.api_version.take_if(|version| version.is_empty());
    file.clusters.iter_mut().try_for_each(|named| normalise_fields(&mut named.cluster))?;
    file.auth_infos.iter_mut().try_for_each(|named| normalise_fields(&mut named.auth_info))?;
    file.contexts.iter_mut().filter_map(|named| named.context.as_mut()).for_each(|context| {
        context.namespace.take_if(|name| name.is_empty());
    });
    Ok(())
}

fn normalise_fields<T: serde::Serialize + serde::de::DeserializeOwned>(section: &mut T) -> serde_json::Result<()> {
    let Value::Object(mut fields) = serde_json::to_value(&*section)? else { return Ok(()) };
    fields.retain(|name, value| {
        let Value::String(text) = value else { return true };
        if name.ends_with("-data") {
            text.retain(|character| !matches!(character, '\r' | '\n'));
        }
        // kube has by now turned an empty path into the kubeconfig's folder, with a slash at its end.
        let is_path =
            matches!(name.as_str(), "certificate-authority" | "client-certificate" | "client-key" | "tokenFile");
        !(text.is_empty() || is_path && text.ends_with(std::path::MAIN_SEPARATOR))
    });
    *section = serde_json::from_value(Value::Object(fields))?;
    Ok(())
}

/// The `proxy-url` of a context's cluster.
pub(super) fn own_proxy(file: &Kubeconfig, context: &str) -> Option<String> {
    let context = file.contexts.iter().find(|named| named.name == context)?.context.as_ref()?;
    file.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?.proxy_url.clone()
}

/// `proxy-url` always holds. `HTTPS_PROXY` is not for plain HTTP or loopback, and may leave out its scheme.
pub(super) fn choose_proxy(config: &mut kube::Config, own: Option<String>) -> Result<(), http::uri::InvalidUri> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let inherited = config.proxy_url.take().filter(|_| !is_local && !is_plain(&config.cluster_url));
    let with_scheme = |proxy: Uri| if proxy.scheme().is_some() { proxy.to_string() } else { format!("http://{proxy}") };
    config.proxy_url = own.or(inherited.map(with_scheme)).map(|proxy| proxy.parse()).transpose()?;
    Ok(())
}

/// Credentials are never sent without TLS. Impersonation is kept, since it limits what may be done.
pub(super) fn withhold_credentials_if_plain(config: &mut kube::Config) {
    if is_plain(&config.cluster_url) {
        let user = std::mem::take(&mut config.auth_info);
        config.auth_info = AuthInfo {
            impersonate: user.impersonate,
            impersonate_uid: user.impersonate_uid,
            impersonate_groups: user.impersonate_groups,
            impersonate_user_extra: user.impersonate_user_extra,
            ..AuthInfo::default()
        };
    }
}

fn is_plain(server: &Uri) -> bool {
    server.scheme_str() == Some("http")
}
