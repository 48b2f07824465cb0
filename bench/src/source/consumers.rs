//! The consumers in Rust, each as its documentation shows it, on the same client. For each event
//! they print the pod's name, and the images and restarts of its containers.

use std::pin::pin;

use anyhow::Result;
use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config,
    runtime::{WatchStreamExt, reflector, watcher},
};
use pod_source::{ContainerKind, PodFilter, PodSource, PodView, Shape};

use super::NODE_NAME;
use crate::options::Consumer;

pub(crate) async fn consume(consumer: Consumer, server: String) -> Result<()> {
    let client = Client::try_from(Config::new(server.parse()?))?;
    let source = |client| PodSource::builder().api(client, PodFilter::node(NODE_NAME));
    match consumer {
        Consumer::PodSource => follow(source(client).build()?, print_pod).await,
        Consumer::Compact => follow(source(client).build_compact()?, print_view).await,
        Consumer::Watcher => {
            let config = watcher::Config::default().fields(&format!("spec.nodeName={NODE_NAME}"));
            let (_store, writer) = reflector::store();
            let events = reflector(writer, watcher(Api::<Pod>::all(client), config));
            let mut pods = pin!(events.touched_objects());
            while let Some(pod) = pods.try_next().await? {
                print_pod(&pod);
            }
        }
    }
    Ok(())
}

async fn follow<P: Shape>(source: PodSource<P>, print: fn(&P)) {
    let mut updates = source.subscribe();
    tokio::spawn(source.run());
    while let Some(update) = updates.recv().await {
        update.pods.iter().for_each(|pod| print(pod));
    }
}

fn print_pod(pod: &Pod) {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let images: String = containers.filter_map(|container| container.image.as_deref()).collect();
    let statuses = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    let restarts: i32 = statuses.map(|status| status.restart_count).sum();
    println!("{} {images} {restarts}", pod.metadata.name.as_deref().unwrap_or_default());
}

fn print_view(pod: &PodView) {
    let containers = || pod.containers().filter(|it| it.kind == ContainerKind::Regular);
    let images: String = containers().map(|container| container.image).collect();
    let restarts: u32 = containers().map(|container| container.restart_count).sum();
    println!("{} {images} {restarts}", pod.name());
}
