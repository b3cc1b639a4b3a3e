//! The validating and the conversion webhook.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::core::conversion::{ConversionRequest, ConversionResponse, ConversionReview};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Error;
use crate::note::Note;

/// Serves both with a certificate and a key in PEM, until it is dropped.
pub async fn serve(listener: TcpListener, certificate: String, key: String) -> Result<(), Error> {
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
    let config =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    let tls = TlsAcceptor::from(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?));
    let mut connections = JoinSet::<Result<(), Error>>::new();
    loop {
        let handshake = tls.accept(listener.accept().await?.0);
        connections.spawn(async {
            Ok(http1::Builder::new().serve_connection(TokioIo::new(handshake.await?), service_fn(answer)).await?)
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn answer(request: Request<Incoming>) -> Result<Response<String>, Error> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let review = match head.uri.path() {
        "/validate" => validate(serde_json::from_slice(&body)?)?,
        "/convert" => convert(serde_json::from_slice(&body)?)?,
        _ => return Ok(Response::builder().status(404).body(String::new())?),
    };
    Ok(Response::builder().header("content-type", "application/json").body(review.to_string())?)
}

fn validate(review: AdmissionReview<Note>) -> Result<Value, Error> {
    let request: AdmissionRequest<Note> = review.try_into()?;
    let mut response = AdmissionResponse::from(&request);
    if request.object.is_some_and(|note| note.spec.text.trim().is_empty()) {
        response = response.deny("a note cannot be blank");
    }
    Ok(json!(response.into_review()))
}

fn convert(review: ConversionReview) -> Result<Value, Error> {
    let mut request = ConversionRequest::from_review(review)?;
    let field = |version: &Value| if version == "example.test/v1" { "text" } else { "message" };
    let wanted = json!(request.desired_api_version);
    let mut notes = std::mem::take(&mut request.objects);
    for note in &mut notes {
        note["spec"] = json!({ field(&wanted): note["spec"][field(&note["apiVersion"])] });
        note["apiVersion"] = wanted.clone();
    }
    Ok(json!(ConversionResponse::for_request(request).success(notes).into_review()))
}
