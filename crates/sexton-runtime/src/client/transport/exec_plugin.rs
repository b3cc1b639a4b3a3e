//! Exec plugins. kube would run one twice for a certificate, and cannot end one that hangs.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use crate::connection::error::ConnectError;
use crate::os::program_at;

/// Credentials are renewed this much early, to allow for latency and clock skew.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// Without a terminal nobody is logging in, so a plugin that takes this long has hung.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
struct ExecCredential {
    status: ExecCredentialStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredentialStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

/// Replaces `user`'s plugin with what it prints, and says when to ask again. Dropping the future kills the plugin.
pub(super) async fn resolve(user: &mut AuthInfo) -> Result<Option<Timestamp>, ConnectError> {
    let has_login = user.username.is_some() && user.password.is_some();
    let has_certificate = (user.client_certificate.is_some() || user.client_certificate_data.is_some())
        && (user.client_key.is_some() || user.client_key_data.is_some());
    let is_needed = user.token.is_none() && user.auth_provider.is_none() && !has_login && !has_certificate;
    let Some(plugin) = user.exec.take().filter(|_| is_needed) else { return Ok(None) };
    let limit = if std::io::stdin().is_terminal() { Duration::MAX } else { PLUGIN_TIMEOUT };
    let credential = tokio::time::timeout(limit, run(&plugin)).await.map_err(|_| plugin_error("did not finish"))??;
    // A plugin that is written in Go may print the fields that it does not use.
    let given = |field: Option<String>| field.filter(|text| !text.is_empty());
    user.token = given(credential.token).map(Into::into);
    match (given(credential.client_certificate_data), given(credential.client_key_data)) {
        (Some(certificate), Some(key)) => {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        _ if user.token.is_some() => {}
        _ => return Err(plugin_error("gave neither a token nor a certificate with its key")),
    }
    let Some(expiry) = given(credential.expiration_timestamp) else { return Ok(None) };
    let expiry: Timestamp =
        expiry.parse().map_err(|_| plugin_error("gave an expirationTimestamp that is not a time"))?;
    // A plugin may repeat a cached credential to its very end, so a time that has passed is no reason to ask again.
    Ok([expiry.checked_sub(EXPIRY_MARGIN).unwrap_or(expiry), expiry].into_iter().find(|time| *time > Timestamp::now()))
}

async fn run(plugin: &ExecConfig) -> Result<ExecCredentialStatus, ConnectError> {
    let program = plugin.command.as_deref().ok_or_else(|| plugin_error("has no command"))?;
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    if !interactive && plugin.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(plugin_error("has interactiveMode Always, and standard input is not a terminal"));
    }
    let mut info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential"});
    info["spec"]["interactive"] = interactive.into();
    if plugin.provide_cluster_info {
        info["spec"]["cluster"] = json!(plugin.cluster);
    }
    let mut command = Command::new(find_in_path(program));
    command.args(plugin.args.iter().flatten());
    command.envs(plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", info.to_string());
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    let input = if interactive { Stdio::inherit() } else { Stdio::null() };
    command.stdin(input).stderr(Stdio::inherit()).stdout(Stdio::piped()).kill_on_drop(true);
    let output = async { command.spawn()?.wait_with_output().await }.await.map_err(|cause| {
        let hint = plugin.install_hint.as_ref().map(|hint| format!("; {}", hint.trim())).unwrap_or_default();
        ConnectError::new(format!("cannot run the exec plugin {program}: {cause}{hint}"))
    })?;
    if !output.status.success() {
        return Err(plugin_error(&format!("failed ({})", output.status)));
    }
    // kubectl accepts YAML too. The parser's error would quote the credentials.
    let parsed = serde_saphyr::from_slice::<ExecCredential>(&output.stdout);
    parsed.map(|output| output.status).map_err(|_| plugin_error("did not print an ExecCredential"))
}

/// kubectl searches its own `PATH`, where `Command` would search only the one in the plugin's `env`.
fn find_in_path(program: &str) -> PathBuf {
    let found = if program.contains(std::path::is_separator) {
        program_at(program.into())
    } else {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&folders).filter(|dir| dir.is_absolute()).find_map(|dir| program_at(dir.join(program)))
    };
    found.unwrap_or_else(|| program.into())
}

fn plugin_error(what: &str) -> ConnectError {
    ConnectError::of_credentials(format!("the exec plugin {what}"))
}
