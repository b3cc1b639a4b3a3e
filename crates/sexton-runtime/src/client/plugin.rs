//! Exec plugins. kube would run one twice for a certificate, and cannot end one that hangs.

use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use crate::ConnectError;

/// Credentials are renewed this much early, for the request's journey and the server's clock.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// Without a terminal nobody is logging in, so a plugin that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
struct Output {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

/// Replaces `user`'s plugin with what it prints, and says when to ask again. Dropping the future kills the plugin.
pub(super) async fn resolve(user: &mut AuthInfo) -> Result<Option<Timestamp>, ConnectError> {
    let has_login = user.username.is_some() && user.password.is_some();
    let is_needed = user.token.is_none() && user.auth_provider.is_none() && !has_login;
    let Some(plugin) = user.exec.take().filter(|_| is_needed) else { return Ok(None) };
    let patience = if std::io::stdin().is_terminal() { Duration::MAX } else { PATIENCE };
    let credential = tokio::time::timeout(patience, run(&plugin)).await.map_err(|_| unusable("did not finish"))??;
    user.token = credential.token.map(Into::into);
    if let Some((certificate, key)) = credential.client_certificate_data.zip(credential.client_key_data) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key + "\n").into());
    }
    let Some(expiry) = credential.expiration_timestamp else { return Ok(None) };
    let expiry: Timestamp = expiry.parse().map_err(|_| unusable("gave an expirationTimestamp that is not a time"))?;
    // A plugin may repeat a cached credential to its very end, so a time that has passed is no reason to ask again.
    Ok([expiry.checked_sub(MARGIN).unwrap_or(expiry), expiry].into_iter().find(|time| *time > Timestamp::now()))
}

async fn run(plugin: &ExecConfig) -> Result<Credential, ConnectError> {
    let program = plugin.command.as_deref().ok_or_else(|| unusable("has no command"))?;
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let mut info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential"});
    info["spec"]["interactive"] = interactive.into();
    if plugin.provide_cluster_info {
        info["spec"]["cluster"] = json!(plugin.cluster);
    }
    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten());
    command.envs(plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", info.to_string());
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    let terminal = || if interactive { Stdio::inherit() } else { Stdio::null() };
    command.stdin(terminal()).stderr(terminal()).stdout(Stdio::piped()).kill_on_drop(true);
    let output = async { command.spawn()?.wait_with_output().await }.await.map_err(|cause| {
        let hint = plugin.install_hint.as_ref().map(|hint| format!("; {}", hint.trim())).unwrap_or_default();
        ConnectError::new(format!("cannot run the exec plugin {program}: {cause}{hint}"))
    })?;
    if !output.status.success() {
        return Err(unusable(&format!("failed ({})", output.status)));
    }
    // kubectl accepts YAML too. The parser's error would quote the credentials.
    let parsed = serde_saphyr::from_slice::<Output>(&output.stdout);
    parsed.map(|output| output.status).map_err(|_| unusable("did not print an ExecCredential"))
}

fn unusable(what: &str) -> ConnectError {
    ConnectError::new(format!("cannot use the cluster's credentials: the exec plugin {what}"))
}
