//! Measures node agents and pod sources side by side. `scripts/bench` runs it inside a lab.

mod cluster;
mod manager;
mod options;
mod process;
mod report;
mod results;
mod source;

use std::fs;

use anyhow::{Context, Result, bail};
use clap::Parser;
use options::{Options, Row};
use results::Results;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    if options.check {
        return Ok(());
    }
    if let (Some(consumer), Some(server)) = (options.consume, &options.server) {
        // As a task it takes turns with its source. The main future would be polled less often.
        return tokio::spawn(source::consume(consumer, server.clone())).await?;
    }
    let results = match &options.from {
        Some(file) => Results::read(file).with_context(|| file.display().to_string())?,
        None => measure(&options).await?,
    };

    let table = report::markdown(&results);
    print!("{table}");
    let json = serde_json::to_string_pretty(&results)?;
    fs::create_dir_all(&options.out).with_context(|| options.out.display().to_string())?;
    for (name, text) in
        [("results.json", json), ("results.md", table), ("chart.svg", report::chart(&results))]
    {
        let file = options.out.join(name);
        fs::write(&file, text).with_context(|| file.display().to_string())?;
        eprintln!("bench: wrote {}", file.display());
    }

    // A missed target is a result, and so is a further agent that cannot do a row.
    let is_further = |column: &str| options.agent.iter().any(|agent| agent.name == column);
    if options.from.is_none() && results.failures.iter().any(|it| !is_further(&it.column)) {
        bail!("some rows could not be measured; the reasons are under the table");
    }
    Ok(())
}

async fn measure(options: &Options) -> Result<Results> {
    let (scale, mut results) = (options.scale(), Results::default());
    results.describe_machine()?;
    if options.smoke {
        results
            .setup
            .push("A smoke run: it tests the benchmark, and its figures mean nothing".into());
    }
    if options.rows().any(|row| !matches!(row, Row::Source | Row::Manager)) {
        cluster::measure(options, &scale, &mut results).await?;
    }
    if options.wants(Row::Source) {
        source::measure(
            options.podwright.as_ref().context("no --podwright")?,
            &scale,
            &mut results,
        );
    }
    if options.wants(Row::Manager) {
        manager::measure(&scale, &mut results).await;
    }
    Ok(results)
}
