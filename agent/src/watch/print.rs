//! From messages to stdout.

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use pod_source::{PodUpdate, Shape, Updates};
use resource_watch::{Owner, OwnerChains};
use tokio::sync::mpsc;

use super::owners;
use crate::inspect::print;

/// Messages that are ready together are written together, up to about this many bytes.
const BATCH: usize = 64 << 10;

pub(super) async fn messages<P: Shape>(
    updates: Updates<P>,
    chains: Option<OwnerChains>,
    metadata: fn(&P) -> ObjectMeta,
    mut format: impl FnMut(&PodUpdate<P>, Option<&[Vec<Owner>]>, &mut String),
) -> Result<()> {
    let (sender, batches) = mpsc::channel(1);
    // On a thread of its own, so that a full pipe does not stop the watch.
    let mut writer = tokio::task::spawn_blocking(|| write(batches));
    let (mut updates, mut text) = (updates.into_receiver(), String::new());
    let formatting = async move {
        while let Some(update) = updates.recv().await {
            let owners = match &chains {
                Some(chains) => {
                    let pods = update.pods.iter().map(|pod| metadata(pod));
                    Some(owners::find(chains, pods.collect()).await)
                }
                None => None,
            };
            format(&update, owners.as_deref(), &mut text);
            let is_due = updates.is_empty() || chains.is_some() || text.len() >= BATCH;
            if is_due && sender.send(std::mem::take(&mut text)).await.is_err() {
                return;
            }
        }
    };
    tokio::select! {
        written = &mut writer => written?,
        () = formatting => writer.await?,
    }
}

fn write(mut batches: mpsc::Receiver<String>) -> Result<()> {
    while let Some(text) = batches.blocking_recv()
        && print(text.as_bytes())?
    {}
    Ok(())
}
