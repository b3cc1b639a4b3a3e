//! Webhooks hold for a whole cluster and are served on one port, so their test has a cluster of its own.

use kube::Api;
use note_operator::note::{Note, definition, v1alpha1};
use note_operator::webhooks::serve;
use sexton_testenv::Cluster;
use tokio::net::TcpListener;

use crate::{Outcome, note};

#[tokio::test]
async fn notes_are_validated_and_converted() -> Outcome {
    let cluster = Cluster::builder().crd(&definition()).webhook_path("config/webhook.yaml").start().await?;
    let webhooks = cluster.webhooks();
    let listener = TcpListener::bind(webhooks.address()).await?;
    tokio::spawn(serve(listener, webhooks.certificate().into(), webhooks.key().into()));

    let notes = Api::<Note>::default_namespaced(cluster.client());
    let refusal = notes.create(&Default::default(), &note("blank", " ")).await.unwrap_err();
    assert!(refusal.to_string().contains("a note cannot be blank"), "{refusal}");
    notes.create(&Default::default(), &note("milk", "Buy milk")).await?;

    let old_notes = Api::<v1alpha1::Note>::default_namespaced(cluster.client());
    assert_eq!(old_notes.get("milk").await?.spec.message, "Buy milk");
    let old = v1alpha1::Note::new("tea", v1alpha1::NoteSpec { message: "Make tea".into() });
    old_notes.create(&Default::default(), &old).await?;
    assert_eq!(notes.get("tea").await?.spec.text, "Make tea");

    Ok(cluster.stop().await?)
}
