//! Resolving a kubeconfig's context into the settings of a connection, by kubectl's rules.

use std::collections::HashMap;

use http::Uri;
use kube::config::{AuthInfo, AuthProviderConfig, ExecAuthCluster, ExecConfig, ExecInteractiveMode};

use super::kubeconfig::{Cluster, Exec, Kubeconfig, NullableList, OptionalString, User};
use super::{pem, proxy, url};

/// The extension of a cluster that its exec plugin is given.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// Uses `context`, or else sets it to the file's current one. Entries that it does not name are not looked at.
pub(super) fn resolve(file: &Kubeconfig, context: &mut Option<String>) -> Result<kube::Config, String> {
    let chosen = context.clone().or(file.current_context.0.clone());
    let chosen = chosen.ok_or("it has no current context; set one, or name one with --context")?;
    let Some(named) = file.contexts.0.iter().find(|each| each.name.get() == Some(&chosen)) else {
        let known: Vec<&str> = file.contexts.0.iter().filter_map(|each| each.name.get()).collect();
        return Err(format!("it has no context \"{chosen}\", only [{}]", known.join(", ")));
    };
    let names = named.context.clone().unwrap_or_default();
    let cluster = file.clusters.0.iter().find(|each| each.name == names.cluster).and_then(|each| each.cluster.as_ref());
    let cluster = cluster
        .ok_or_else(|| format!("it has no cluster \"{}\" for the context \"{chosen}\"", names.cluster.or_empty()))?;
    let user = file.users.0.iter().find(|each| each.name == names.user).and_then(|each| each.user.clone());
    let mut config = configure(cluster, user.unwrap_or_default())?;
    config.default_namespace = names.namespace.0.unwrap_or(config.default_namespace);
    *context = Some(chosen);
    Ok(config)
}

fn configure(cluster: &Cluster, mut user: User) -> Result<kube::Config, String> {
    let url = server(cluster.server.get().ok_or("the cluster has no server")?)?;
    if let Some((name, password)) = url::user_info(&url)
        && [&user.token, &user.token_file, &user.username].iter().all(|field| field.get().is_none())
        && user.exec.is_none()
    {
        (user.username, user.password) = (OptionalString(Some(name)), OptionalString(Some(password)));
    }
    // HTTP/2 forbids a login in a request's URL.
    let mut config = kube::Config::new(server(&url::without_user_info(&url))?);
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.get(), |name| std::env::var(name).ok())?;
    config.tls_server_name = cluster.tls_server_name.0.clone();
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.auth_info = impersonation(&user);
    // Credentials are never sent without TLS. Impersonation is kept, since it limits what may be done.
    let is_plain = config.cluster_url.scheme_str() == Some("http");
    let (data, path) = (cluster.certificate_authority_data.get(), cluster.certificate_authority.get());
    let bundle = pem::load("certificate-authority", data, path)?.filter(|bundle| !bundle.is_empty());
    config.root_cert = bundle.as_ref().map(|text| pem::certificates(text).iter().map(|each| each.to_vec()).collect());
    match &config.root_cert {
        _ if is_plain => return Ok(config),
        Some(_) if config.accept_invalid_certs => {
            return Err("the cluster has both a certificate-authority and insecure-skip-tls-verify; remove one".into());
        }
        Some(all) if all.is_empty() => return Err("the certificate-authority holds no PEM certificate".into()),
        _ => {}
    }
    config.auth_info = AuthInfo {
        client_certificate: user.client_certificate.0,
        client_certificate_data: user.client_certificate_data.0,
        client_key: user.client_key.0,
        client_key_data: user.client_key_data.0.map(Into::into),
        token: user.token.0.map(Into::into),
        token_file: user.token_file.0,
        username: user.username.0,
        password: user.password.0.map(Into::into),
        auth_provider: user.auth_provider.map(|provider| AuthProviderConfig {
            name: provider.name.or_empty(),
            config: provider.config.into_iter().flatten().filter_map(|(key, value)| Some((key, value.0?))).collect(),
            ..AuthProviderConfig::default()
        }),
        exec: user.exec.map(|exec| exec_config(exec, cluster, bundle)).transpose()?,
        ..config.auth_info
    };
    Ok(config)
}

/// kubectl takes a server without a scheme for plain HTTP.
fn server(text: &str) -> Result<Uri, String> {
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
    let url = url.map_err(|error| format!("the cluster's server is no URL: {error}"))?;
    // After a password with a slash in it, the rest would be shown as the path.
    if url::has_bad_port(&url) { Err("the cluster's server is no URL: invalid port".into()) } else { Ok(url) }
}

fn impersonation(user: &User) -> AuthInfo {
    let extra = user.as_user_extra.as_ref();
    AuthInfo {
        impersonate: user.as_user.0.clone(),
        impersonate_uid: user.as_uid.0.clone(),
        impersonate_groups: Some(strings(&user.as_groups)),
        impersonate_user_extra: extra.map(|all| all.iter().map(|(key, list)| (key.clone(), strings(list))).collect()),
        ..AuthInfo::default()
    }
}

fn exec_config(exec: Exec, cluster: &Cluster, ca_bundle: Option<Vec<u8>>) -> Result<ExecConfig, String> {
    let interactive_mode = match exec.interactive_mode.get() {
        None | Some("IfAvailable") => ExecInteractiveMode::IfAvailable,
        Some("Never") => ExecInteractiveMode::Never,
        Some("Always") => ExecInteractiveMode::Always,
        Some(_) => return Err("the exec plugin's interactiveMode must be Never, IfAvailable or Always".into()),
    };
    let env = exec.env.0.iter().filter_map(|each| {
        Some(HashMap::from([("name".into(), each.name.0.clone()?), ("value".into(), each.value.or_empty())]))
    });
    let extension = cluster.extensions.0.iter().find(|each| each.name.get() == Some(EXEC_EXTENSION));
    Ok(ExecConfig {
        api_version: exec.api_version.0,
        command: exec.command.0,
        args: Some(strings(&exec.args)),
        env: Some(env.collect()),
        install_hint: exec.install_hint.0,
        interactive_mode: Some(interactive_mode),
        provide_cluster_info: exec.provide_cluster_info.unwrap_or_default(),
        cluster: Some(ExecAuthCluster {
            server: cluster.server.0.clone(),
            insecure_skip_tls_verify: cluster.insecure_skip_tls_verify,
            certificate_authority_data: ca_bundle,
            proxy_url: cluster.proxy_url.0.clone(),
            tls_server_name: cluster.tls_server_name.0.clone(),
            config: extension.and_then(|each| each.extension.clone()),
        }),
        ..ExecConfig::default()
    })
}

fn strings(list: &NullableList<OptionalString>) -> Vec<String> {
    list.0.iter().map(OptionalString::or_empty).collect()
}
