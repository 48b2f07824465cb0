//! The entry to the processes that the runtime starts from its own program.

use std::{env, io};

use crate::{
    forker::{self, Job},
    sandbox::{namespaces, pause},
    supervisor::OciContainer,
};

/// Does the work of one of the runtime's own processes, if that is what this one was started as.
///
/// Call it first thing in `main`, before any thread starts, and exit if it returns an outcome.
pub fn run_helper() -> Option<io::Result<()>> {
    match env::args_os().nth(1)?.to_str()? {
        forker::VERB => Some(serve()),
        pause::VERB => Some(pause::run()),
        _ => None,
    }
}

fn serve() -> io::Result<()> {
    match forker::serve()? {
        None => Ok(()),
        Some((Job::MakeNamespaces, socket)) => namespaces::make(socket.into()),
        Some((Job::Supervise(folder), listener)) => {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.max_io_events_per_tick(16).enable_all().build()?;
            let life = podwright_supervisor::supervise::<OciContainer>(listener, &folder);
            runtime.block_on(Box::pin(life))
        }
    }
}
