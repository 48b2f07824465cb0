//! Names the pod and container of each ID, or start of one:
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

use pod_source::{Lookup, PodFilter, PodSource, kube};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let node = args.next().ok_or("usage: whose_container NODE ID...")?;
    let source = PodSource::builder()
        .api(kube::Client::try_default().await?, PodFilter::node(node))
        .build_compact()?;
    let pods = source.handle().reader();
    tokio::spawn(source.run());

    for id in args {
        match pods.lookup_within(Lookup::Container(&id), Duration::from_secs(5)).await? {
            Some(found) => {
                let container = found.container().unwrap_or("its sandbox");
                println!("{id}: {}/{}, {container}", found.namespace(), found.name());
            }
            None => println!("{id}: no pod of this node"),
        }
    }
    Ok(())
}
