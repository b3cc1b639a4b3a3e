//! An admission webhook on loopback, whose verdicts the test gives.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::{Api, Kind, wait_until};

/// Stops listening on drop.
pub struct Webhook {
    listener: JoinHandle<()>,
    pub client_config: Value,
}

impl Webhook {
    /// `respond` gets each request of a review, and gives its response. It may block.
    pub async fn serve(respond: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Self {
        let identity = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()]).unwrap();
        let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
        let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = Arc::new(builder.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let respond = Arc::new(respond);
        let listener = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (socket, tls, respond) = (socket.into_std().unwrap(), tls.clone(), respond.clone());
                thread::spawn(move || answer(socket, tls, &*respond));
            }
        });
        Self { listener, client_config: json!({"url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())}) }
    }

    /// A response that applies a JSON patch.
    pub fn mutation(patch: &Value) -> Value {
        json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
    }

    /// Puts one operation on a namespace's Secrets to `allows`, which may block. Returns once that is in force.
    pub async fn on_secrets(
        api: &Api,
        namespace: &str,
        operation: &str,
        allows: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let webhook = Self::serve(move |request| {
            let allowed = request["dryRun"] != true && (request["kind"]["kind"] != "Secret" || allows());
            json!({"allowed": allowed, "status": {"message": "not today"}})
        });
        let webhook = webhook.await;

        // The dry runs that show it to be in force are creates of a ConfigMap.
        let rule = |operation, resource| json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
        let hook = json!({
            "name": "guard.example.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": webhook.client_config,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [rule(operation, "secrets"), rule("CREATE", "configmaps")],
        });
        api.add("", "ValidatingWebhookConfiguration", namespace, json!({"webhooks": [hook]})).await;
        let probe = format!("{}?dryRun=All", Kind::named("ConfigMap").collection(namespace));
        wait_until("the webhook to be called", async || {
            let reply = api.send("POST", &probe, &json!({"metadata": {"name": "probe"}})).await.body.to_string();
            reply.contains("not today").then_some(()).ok_or(reply)
        })
        .await;
        webhook
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

fn answer(socket: TcpStream, tls: Arc<ServerConfig>, respond: &dyn Fn(&Value) -> Value) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket));
    let mut length = 0;
    for line in stream.by_ref().lines() {
        match line?.to_lowercase().as_str() {
            "" => break,
            line => length = line.strip_prefix("content-length: ").map_or(length, |value| value.parse().unwrap()),
        }
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    let mut review: Value = serde_json::from_slice(&body)?;
    let request = review["request"].take();
    review["response"] = respond(&request);
    review["response"]["uid"] = request["uid"].clone();
    let body = review.to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(stream.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    stream.get_mut().flush()
}
