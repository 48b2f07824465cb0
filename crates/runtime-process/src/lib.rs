//! A [`Runtime`](podwright_runtime::Runtime) that runs each container's command as a process of
//! the host. It needs no root and no image, and **it does not isolate**.
//!
//! Each container has a supervisor: a process that outlives the agent, writes the log and records
//! the exit code. The embedding program is its own supervisor, by calling [`supervise`] when it is
//! started with [`SUPERVISE`] and a folder.
//!
//! ```no_run
//! use runtime_process::{Config, ProcessRuntime, SUPERVISE, supervise};
//!
//! # async fn example() -> std::io::Result<()> {
//! if let [_, verb, folder] = &Vec::from_iter(std::env::args_os())[..]
//!     && verb == SUPERVISE
//! {
//!     return supervise(folder.as_ref()).await;
//! }
//! let runtime = ProcessRuntime::new(Config::new("/var/lib/my-agent/processes"));
//! # Ok(())
//! # }
//! ```

mod cgroup;
mod config;
mod control;
mod damage;
mod id;
mod launch;
mod mount_points;
mod observe;
mod processes;
mod record;
mod refusal;
mod rights;
mod runtime;
mod shutdown;
mod store;
mod supervisor;
mod usage;

pub use config::Config;
pub use k8s_openapi;
pub use podwright_runtime;
pub use refusal::TAINT_KEY;
pub use runtime::ProcessRuntime;
pub use supervisor::{SUPERVISE, supervise};
