//! Prints the pod updates of one node: `cargo run --example minimal -- NODE`.
//!
//! As a crate of its own it needs these, which choose the API version and the TLS provider:
//!
//! ```toml
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = { version = "5.3", default-features = false, features = ["client", "rustls-tls", "ring"] }
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```

use pod_source::{PodFilter, PodSource, kube};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let node = std::env::args().nth(1).ok_or("usage: minimal NODE")?;
    let client = kube::Client::try_default().await?;
    let source = PodSource::builder().api(client, PodFilter::node(node)).build()?;
    let mut updates = source.subscribe();
    tokio::spawn(source.run());
    while let Some(update) = updates.recv().await {
        let names: Vec<_> = update.pods.iter().map(|pod| pod.full_name().1).collect();
        println!("{} {names:?}", update.op.as_str());
    }
    Ok(())
}
