//! Deleting a hundred namespaces at once, beside one that stays.

use anyhow::{Result, ensure};
use sexton_runtime::Call;

use crate::comparison::Sample;
use crate::objects::Object;
use crate::trial::Trial;

const COUNT: usize = 100;
const BUILT_IN: [&str; 8] =
    ["Deployment", "ServiceAccount", "Pod", "Pod", "ConfigMap", "ConfigMap", "Secret", "Secret"];

pub(super) async fn run(trial: &Trial<'_>, crds: usize) -> Result<Vec<Sample>> {
    let (api, custom) = (&trial.api, Vec::from_iter((0..crds).map(|number| format!("Custom{number}"))));
    api.install_crds(&custom).await?;
    let name = if crds == 0 { format!("{COUNT} namespaces") } else { format!("{COUNT} namespaces with {crds} CRDs") };
    let fill = async |namespaces: &[Object]| {
        let contents = namespaces.iter().enumerate().flat_map(|(index, namespace)| {
            let extra =
                [0, 1].map(|each| custom.get((2 * index + each) % crds.max(1)).map_or("Secret", String::as_str));
            let kinds = BUILT_IN.into_iter().chain(extra).enumerate();
            kinds.map(|(number, kind)| Object::new(kind, namespace.name(), &format!("content-{number}")).with_payload())
        });
        api.create_all(contents).await
    };
    let bystanders = fill(&[trial.namespace("bystander").await?]).await?;
    let _process = trial.start().await?;
    trial
        .rounds(async || {
            let namespaces =
                api.create_all((0..COUNT).map(|_| Object::new("Namespace", "", &trial.unique_name("doomed")))).await?;
            let (contents, mut watch) = (fill(&namespaces).await?, api.watch("Namespace", "").await?);
            trial.small_cascade().await?;
            let cost = trial.cost(async {
                api.delete_all(&namespaces).await?;
                if trial.is_bare() {
                    api.delete_all(&contents).await?;
                    let finalize = |namespace: &Object| {
                        Call::new("PUT", format!("{}/finalize", namespace.path()))
                            .body("application/json", namespace.0.to_string())
                    };
                    api.send_all(namespaces.iter().map(finalize)).await?;
                }
                watch.wait_for_deletions("doomed", COUNT).await
            });
            let cost = cost.await?;
            for kind in std::collections::BTreeSet::from_iter(contents.iter().map(Object::kind)) {
                let left = api.list(kind, "").await?.iter().filter(|each| each.name().starts_with("content")).count();
                ensure!(
                    left == bystanders.iter().filter(|each| each.kind() == kind).count(),
                    "{left} of the kind {kind} are left"
                );
            }
            let mut samples = vec![Sample::headline(format!("{name}, ms"), cost.milliseconds)];
            samples.extend(
                (!trial.is_bare()).then(|| Sample::new(format!("{name}, requests each"), cost.requests / COUNT as f64)),
            );
            Ok(samples)
        })
        .await
}
