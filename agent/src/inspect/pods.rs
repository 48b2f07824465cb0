//! `podwright pods`.

use std::collections::HashMap;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use podwright_core::text::{printable, printable_json};
use serde_json::Value;

use super::{
    Agent,
    changes::Changes,
    full_name, items, print, remark,
    selection::Selection,
    table::{self, Table},
    text, yaml,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only these pods, as NAME or pod/NAME. A static pod's name may be given without the node's.
    #[arg(value_name = "POD", conflicts_with = "selector")]
    names: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// Then print each pod again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// How to print
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
    /// Leave out the table's first line
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    agent: Agent,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A row for each pod, and a line on stderr for each problem
    Table,
    /// The same, with each pod's address and node
    Wide,
    /// A PodList, with the problems under `diagnosis`; or the one pod that is named
    Json,
    /// The same as YAML
    Yaml,
    /// pod/NAME
    Name,
}

impl Format {
    /// `None` for a table.
    fn render(self, object: &Value) -> Option<String> {
        match self {
            Self::Table | Self::Wide => None,
            Self::Json => Some(printable_json(&format!("{object:#}\n"))),
            Self::Yaml => Some(yaml::render(object)),
            Self::Name => {
                let pods = object["items"].as_array().map_or(std::slice::from_ref(object), |it| it);
                Some(
                    pods.iter()
                        .map(|pod| format!("pod/{}\n", printable(full_name(pod).1)))
                        .collect(),
                )
            }
        }
    }
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut table = Table::new(args.output == Format::Wide, !args.no_headers);
    let diagnosis = args.agent.json("/diagnosis").await?;
    if args.watch {
        remark_on(&diagnosis);
        return watch(&args, table).await;
    }
    let mut list = args.agent.json("/pods").await?;
    let all = list["items"].take();
    let pods = args.selection.choose(items(&all), &args.names)?;
    (list["items"], list["diagnosis"]) = (pods.iter().copied().cloned().collect(), diagnosis);
    let is_one = args.names.len() == 1 && pods.len() == 1;
    if let Some(text) = args.output.render(if is_one { pods[0] } else { &list }) {
        return print(text.as_bytes()).map(drop);
    }
    if pods.is_empty() {
        remark("No pods.");
    }
    let (last_events, now) = (&list["diagnosis"]["lastEvents"], Timestamp::now());
    let row = |pod: &Value| table::row(pod, text(&last_events[uid(pod)]), now);
    print(table.render(&pods.into_iter().map(row).collect::<Result<Vec<_>>>()?).as_bytes())?;
    remark_on(&list["diagnosis"]);
    Ok(())
}

fn remark_on(diagnosis: &Value) {
    if let Some(problem) = diagnosis["runtimeProblem"].as_str() {
        remark(&format!("Waiting for the runtime: {problem}"));
    }
    for problem in items(&diagnosis["manifestProblems"]) {
        let kind = if problem["rejected"] == true { "Rejected" } else { "Warning" };
        remark(&format!("{kind}: {}", text(&problem["summary"])));
    }
}

/// Prints a pod whenever it would look different, and once more when it goes.
async fn watch(args: &Args, mut table: Table) -> Result<()> {
    let (mut changes, mut batch) = Changes::open(&args.agent).await?;
    let mut shown = HashMap::new();
    loop {
        let (mut rows, mut objects) = (Vec::new(), String::new());
        for change in &batch {
            let (pod, is_removed) = (&change["pod"], change["removed"] == true);
            let before = shown.remove(uid(pod));
            if !args.selection.takes(pod, &args.names) {
                continue;
            }
            let mut row = table::row(pod, text(&change["lastEvent"]), Timestamp::now())?;
            let object = args.output.render(pod);
            let look = object.clone().unwrap_or_else(|| {
                [&row[..table::AGE], &row[table::AGE + 1..]].concat().join("\t")
            });
            if is_removed {
                row[table::MESSAGE] = "removed".into();
            } else {
                shown.insert(uid(pod).to_owned(), look.clone());
            }
            match object {
                _ if !is_removed && before == Some(look) => {}
                Some(object) if args.output == Format::Yaml => objects += &format!("---\n{object}"),
                Some(object) => objects += &object,
                None => rows.push(row),
            }
        }
        if !print((table.render(&rows) + &objects).as_bytes())? {
            return Ok(());
        }
        batch = Vec::from_iter(changes.next().await?);
    }
}

fn uid(pod: &Value) -> &str {
    text(&pod["metadata"]["uid"])
}
