//! Names the pod of each container ID, as a log shipper would:
//! `cargo run --example whose_container -- NODE ID...`.
//!
//! As a crate of its own it needs these, which choose the API version and the TLS provider:
//!
//! ```toml
//! k8s-openapi = { version = "0.29", features = ["v1_34"] }
//! kube = { version = "5.3", default-features = false, features = ["client", "rustls-tls", "aws-lc-rs"] }
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```

use std::time::Duration;

use pod_source::{PodFilter, PodKey, PodSource, kube};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let node = args.next().ok_or("usage: whose_container NODE ID...")?;
    let source = PodSource::builder()
        .api(kube::Client::try_default().await?, PodFilter::node(node))
        .transform(|pod| pod.spec = None)
        .retain_removed(200, Duration::from_secs(60))
        .build()?;
    let pods = source.handle().reader();
    tokio::spawn(source.run());

    for id in args {
        match pods.wait_for(&PodKey::container(&id), Duration::from_secs(5)).await? {
            Some(pod) => println!("{id}: {}/{}", pod.full_name().0, pod.full_name().1),
            None => println!("{id}: no pod of this node"),
        }
    }
    Ok(())
}
