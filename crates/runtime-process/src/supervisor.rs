//! A container of host processes, as its supervisor has it.

use std::{
    cell::{Cell, OnceCell, RefCell},
    fs::File,
    io,
    os::fd::AsFd,
    path::Path,
};

use podwright_supervisor::{Children, Container, ContainerRecord, Options, Spawned, Stdio};

use crate::{
    mount_points::Held,
    record::{Footprint, Launch},
    spawn::Spawner,
};

/// The first argument with which a supervisor is started. The second is for [`supervise`].
pub const SUPERVISE: &str = "supervise";

/// Runs the container that is recorded in `folder`, until it has ended.
///
/// It takes the whole process over: it starts a session, handles signals and reaps every child.
/// Call it first thing, and exit when it returns.
pub async fn supervise(folder: &Path) -> io::Result<()> {
    let listener = io::stdin().as_fd().try_clone_to_owned()?;
    // Or else the socket would queue calls, unanswered, while the last sessions are served.
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    podwright_supervisor::supervise::<Processes>(listener, folder).await
}

struct Processes {
    record: ContainerRecord<Footprint>,
    /// Until the first process starts, and `spawner` takes its place.
    launch: Cell<Option<Launch>>,
    spawner: OnceCell<Spawner>,
    mount_points: RefCell<Held>,
}

impl Container for Processes {
    type Run = Footprint;
    type Launch = Launch;

    fn new(_: &Path, record: ContainerRecord<Footprint>, launch: Launch) -> (Self, Options) {
        let options = launch.options;
        let (launch, spawner) = (Cell::new(Some(launch)), OnceCell::new());
        (Self { record, launch, spawner, mount_points: RefCell::default() }, options)
    }

    async fn spawn(
        &self,
        command: Option<&[String]>,
        stdio: Stdio,
        _: &Children,
    ) -> io::Result<Spawned> {
        if let Some(launch) = self.launch.take() {
            let command = launch.command.clone();
            let spawner = Spawner::new(launch, &self.record, &mut self.mount_points.borrow_mut())?;
            return self.spawner.get_or_init(|| spawner).spawn(&command, stdio);
        }
        let spawner = self.spawner.get().ok_or_else(|| io::Error::other("it has not started"))?;
        spawner.spawn(command.unwrap_or_default(), stdio)
    }

    fn was_out_of_memory(&self) -> bool {
        self.record.own.cgroups.was_out_of_memory()
    }

    fn release(&self) {
        self.mount_points.take();
        self.record.own.release();
    }
}
