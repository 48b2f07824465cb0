//! The two consumers in Rust, each as its documentation shows it, on the same client.

use std::pin::pin;

use anyhow::Result;
use clap::ValueEnum;
use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config,
    runtime::{WatchStreamExt, reflector, watcher},
};
use pod_source::{PodFilter, PodSource};

use super::NODE_NAME;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Consumer {
    PodSource,
    Watcher,
}

pub(crate) async fn consume(consumer: Consumer, server: String) -> Result<()> {
    let client = Client::try_from(Config::new(server.parse()?))?;
    let print = |pod: &Pod| println!("{}", pod.metadata.name.as_deref().unwrap_or_default());
    match consumer {
        Consumer::PodSource => {
            let source = PodSource::builder().api(client, PodFilter::node(NODE_NAME)).build()?;
            let mut updates = source.subscribe();
            tokio::spawn(source.run());
            while let Some(update) = updates.recv().await {
                update.pods.iter().for_each(|entry| print(&entry.pod));
            }
        }
        Consumer::Watcher => {
            let config = watcher::Config::default().fields(&format!("spec.nodeName={NODE_NAME}"));
            let (_store, writer) = reflector::store();
            let events = reflector(writer, watcher(Api::<Pod>::all(client), config));
            let mut pods = pin!(events.touched_objects());
            while let Some(pod) = pods.try_next().await? {
                print(&pod);
            }
        }
    }
    Ok(())
}
