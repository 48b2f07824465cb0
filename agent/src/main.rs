//! The `podwright` binary.

mod heap;
mod images;
mod inspect;
mod kubelet;
mod logging;
mod observe;
mod plain_http;
mod pods_service;
mod records;
mod root_dir;
mod rootless;
mod run;
mod socket;
mod start_up_code;
mod stop;
mod systemd;
mod watch;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, anyhow};
use clap::{CommandFactory, Parser, Subcommand};
use podwright_config::{Flags, VersionFlag};
use podwright_core::text::printable;

/// A small, fast Kubernetes node agent.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(clap::Args)]
struct LogFlags {
    /// How much to log, on stderr
    #[arg(
        long,
        global = true,
        env = "PODWRIGHT_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: logging::Level,
    /// The form of each line of the log
    #[arg(
        long,
        global = true,
        env = "PODWRIGHT_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: logging::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Run this machine as a Kubernetes node, in place of the kubelet
    Run(Box<Flags>),
    /// Report all that would go wrong with `run` and these flags, and change nothing
    Check(Box<Flags>),
    /// End the pods that the built-in runtime or the process runtime has left running
    Stop(stop::Args),
    /// List, pull, import and remove the images of the built-in runtime
    Images(images::Args),
    #[command(name = runtime_process::SUPERVISE, hide = true)]
    Supervise { folder: PathBuf },
    /// Run hooks and probe markers for the pods of a node, beside any kubelet
    Observe(Box<observe::Args>),
    /// Print the pods of a node, and every change to them
    Watch(watch::Args),
    /// List the pods of the agent on this machine, why any of them waits, and rejected files
    Pods(inspect::pods::Args),
    /// Show a pod of the agent on this machine in detail
    Describe(inspect::describe::Args),
    /// Print the log of a container of the agent on this machine
    Logs(inspect::logs::Args),
    /// Say which pod and container a process, cgroup, container ID, address or log belongs to
    Lookup(inspect::lookup::Args),
    /// Print a script that teaches a shell to complete podwright's commands
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },
}

fn main() -> ExitCode {
    if let Some(outcome) = runtime_oci::run_helper() {
        // The agent quotes this.
        return outcome.map_or_else(|error| fail_plainly(&error), |()| ExitCode::SUCCESS);
    }
    let mut cli = match kubelet::parse() {
        Some(kubelet) => Cli { command: Command::Run(kubelet.flags), log: kubelet.log },
        None => Cli::parse(),
    };
    if let Command::Run(flags) | Command::Check(flags) = &cli.command
        && let Some(line) = flags.version.and_then(VersionFlag::line)
    {
        let printed = inspect::print(format!("{line}\n").as_bytes());
        return printed.map_or_else(|error| fail(&error), |_| ExitCode::SUCCESS);
    }
    logging::init(cli.log.log_level, cli.log.log_format);
    if let Err(error) = rootless::enter(&mut cli.command) {
        return fail(&error);
    }
    heap::use_one_arena();
    let keeps_running =
        matches!(cli.command, Command::Run(_) | Command::Observe(_) | Command::Watch(_));
    let _flush = match keeps_running.then(logging::write_in_background).transpose() {
        Ok(guard) => guard,
        Err(error) => return fail(&anyhow!("cannot start the log's thread: {error}")),
    };
    execute(cli.command).map_or_else(|error| fail(&error), |()| ExitCode::SUCCESS)
}

fn fail_plainly(error: &io::Error) -> ExitCode {
    let _closed = writeln!(io::stderr(), "{error}");
    ExitCode::FAILURE
}

fn fail(error: &anyhow::Error) -> ExitCode {
    if logging::is_json() {
        tracing::error!("{error:#}");
    } else {
        logging::say(&printable(&format!("podwright: {error:#}")));
    }
    ExitCode::FAILURE
}

fn execute(command: Command) -> anyhow::Result<()> {
    // The agent mostly waits, and each thread would cost a stack.
    // Blocking threads keep tokio's high bound: each pod on a dead file server may hold one.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .thread_keep_alive(Duration::from_secs(2))
        // A blocking thread ends when a burst of starts or stops is over, so this needs no timer.
        .on_thread_stop(heap::trim)
        .enable_all()
        .build()
        .context("cannot start")?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Run(flags) => run::run(*flags).await,
            Command::Check(flags) => run::check::run(*flags).await,
            Command::Stop(args) => stop::run(args).await,
            Command::Images(args) => images::run(args).await,
            Command::Supervise { folder } => Ok(runtime_process::supervise(&folder).await?),
            Command::Observe(args) => observe::run(*args).await,
            Command::Watch(args) => watch::run(args).await,
            Command::Pods(args) => inspect::pods::run(args).await,
            Command::Describe(args) => inspect::describe::run(args).await,
            Command::Logs(args) => inspect::logs::run(args).await,
            Command::Lookup(args) => inspect::lookup::run(args).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "podwright", &mut script);
                inspect::print(&script).map(drop)
            }
            Command::Man { folder } => clap_mangen::generate_to(Cli::command(), &folder)
                .with_context(|| format!("cannot write to {}", folder.display())),
        }
    });
    // A blocking call that hangs, such as a DNS lookup, must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
