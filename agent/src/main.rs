//! The `podwright` binary.

use clap::Parser;

/// A small, fast Kubernetes node agent.
#[derive(Parser)]
#[command(version)]
struct Cli {}

fn main() {
    Cli::parse();
}
