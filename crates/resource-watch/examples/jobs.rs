//! Reconciles the Jobs of one namespace from their pods: `cargo run --example jobs -- NAMESPACE`.
//!
//! Each Job gets an annotation that counts its pods by phase, such as `Failed=1,Running=2`. It
//! needs `list` and `watch` on pods and Jobs, and `patch` on Jobs.

use std::{collections::BTreeMap, error::Error};

use resource_watch::{
    Accessor, Change, Key, Query,
    k8s_openapi::api::{batch::v1::Job, core::v1::Pod},
    kube::{
        Api, Client, ResourceExt,
        api::{Patch, PatchParams},
    },
};
use serde_json::json;

const ANNOTATION: &str = "example.podwright.io/pods";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let namespace = std::env::args().nth(1).filter(|name| !name.is_empty());
    let namespace = namespace.ok_or("usage: jobs NAMESPACE")?;
    run(Client::try_default().await?, &namespace).await
}

pub(crate) async fn run(client: Client, namespace: &str) -> Result<(), Box<dyn Error>> {
    let jobs = Accessor::<Job>::new(client.clone(), Query::all().namespace(namespace));
    let pods = Accessor::<Pod>::new(client.clone(), Query::all().namespace(namespace));
    let api = Api::namespaced(client, namespace);

    // An event on a pod enqueues its Job, and so does an event on the Job itself.
    let handler = jobs.handler("count-pods")?.owns(&pods).workers(4).run(async |key, change| {
        match change {
            Change::Present(job) => return reconcile(&api, &pods, &key, &job).await,
            Change::Deleted(_) => println!("{key}: deleted"),
            Change::Absent => {}
        }
        Ok(())
    });
    tokio::join!(jobs.run(), pods.run(), handler);
    Ok(())
}

/// An error is logged, and the Job is retried with back-off.
async fn reconcile(
    api: &Api<Job>,
    pods: &Accessor<Pod>,
    key: &Key,
    job: &Job,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut phases = BTreeMap::<String, usize>::new();
    for pod in pods.owned_by(&job.metadata)? {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        *phases.entry(phase.unwrap_or("Pending").into()).or_default() += 1;
    }
    let counts: Vec<_> = phases.iter().map(|(phase, count)| format!("{phase}={count}")).collect();
    let counts = if counts.is_empty() { "none".into() } else { counts.join(",") };

    if job.annotations().get(ANNOTATION) != Some(&counts) {
        // With the UID, the patch cannot reach another Job that has taken the name.
        let patch = json!({"metadata": {"uid": job.uid(), "annotations": {ANNOTATION: counts}}});
        api.patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        println!("{key}: {counts}");
    }
    Ok(())
}
