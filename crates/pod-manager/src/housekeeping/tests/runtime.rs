//! As much of a runtime as a housekeeper calls.

use std::{
    fs::File,
    path::PathBuf,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use crate::{
    async_trait,
    runtime::{
        ContainerSpec, Credentials, ExecOutput, FoundPod, Image, ImageCollection, ImageStore,
        LogRotation, Observed, Part, Runtime, RuntimeError, RuntimeStatus, SandboxSpec,
    },
};

type Result<T> = std::result::Result<T, RuntimeError>;

#[derive(Default)]
pub(crate) struct Fake(Mutex<State>);

#[derive(Default)]
pub(super) struct State {
    pub(super) images: Vec<Image>,
    pub(super) in_use: Vec<String>,
    pub(super) pods: Vec<String>,
    /// The IDs of images and containers, in order.
    pub(super) removed: Vec<String>,
    /// Calls that fail: a method's name, or the ID that it is about.
    pub(super) failing: Vec<&'static str>,
    pub(super) log: PathBuf,
    pub(super) image_dir: Option<PathBuf>,
    /// What any pod is seen to have.
    pub(super) observed: Observed,
    pub(super) after_removal: Option<Box<dyn FnOnce() + Send>>,
}

impl Fake {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn call(&self, about: &str) -> Result<MutexGuard<'_, State>> {
        let state = Some(self.state()).filter(|state| !state.failing.contains(&about));
        state.ok_or_else(|| RuntimeError::Failed(format!("{about} failed")))
    }
}

#[async_trait]
impl ImageCollection for Fake {
    async fn image_store(&self) -> Result<Option<ImageStore>> {
        Ok(self.state().image_dir.clone().map(|path| ImageStore { path, ..ImageStore::default() }))
    }

    async fn images(&self) -> Result<Vec<Image>> {
        Ok(self.state().images.clone())
    }

    async fn images_in_use(&self) -> Result<Vec<String>> {
        Ok(self.call("images_in_use")?.in_use.clone())
    }

    async fn remove_image(&self, id: &str) -> Result<()> {
        let mut state = self.call(id)?;
        state.images.retain(|image| image.id != id);
        state.removed.push(id.into());
        state.after_removal.take().into_iter().for_each(|then| then());
        Ok(())
    }
}

#[async_trait]
impl LogRotation for Fake {
    async fn reopen_log(&self, id: &str) -> Result<()> {
        File::create_new(&self.call(id)?.log).unwrap();
        Ok(())
    }
}

#[async_trait]
impl Runtime for Fake {
    async fn inventory(&self) -> Result<Vec<FoundPod>> {
        let found = |uid: &String| FoundPod { uid: uid.clone(), ..FoundPod::default() };
        Ok(self.call("inventory")?.pods.iter().map(found).collect())
    }

    async fn observe(&self, uid: &str, _: &Observed) -> Result<Observed> {
        Ok(self.call(uid)?.observed.clone())
    }

    async fn image(&self, name: &str) -> Result<Option<Image>> {
        Ok(self.call("image")?.images.iter().find(|it| it.names == [name]).cloned())
    }

    async fn remove_container(&self, id: &str) -> Result<()> {
        self.call(id)?.removed.push(id.into());
        Ok(())
    }

    fn image_collection(&self) -> Option<&dyn ImageCollection> {
        Some(self)
    }

    fn log_rotation(&self) -> Option<&dyn LogRotation> {
        Some(self)
    }

    async fn status(&self) -> Result<RuntimeStatus> {
        unreachable!()
    }
    async fn exited(&self, _: Part<'_>) {
        unreachable!()
    }
    async fn start_sandbox(&self, _: &SandboxSpec) -> Result<()> {
        unreachable!()
    }
    async fn stop_sandbox(&self, _: &str) -> Result<()> {
        unreachable!()
    }
    async fn remove_sandbox(&self, _: &str) -> Result<()> {
        unreachable!()
    }
    async fn pull_image(&self, _: &str, _: Option<&Credentials>, _: &SandboxSpec) -> Result<Image> {
        unreachable!()
    }
    async fn create_container(&self, _: &SandboxSpec, _: &ContainerSpec) -> Result<String> {
        unreachable!()
    }
    async fn start_container(&self, _: &str) -> Result<()> {
        unreachable!()
    }
    async fn stop_container(&self, _: &str, _: Duration) -> Result<()> {
        unreachable!()
    }
    async fn exec(&self, _: &str, _: &[String], _: Option<Duration>) -> Result<ExecOutput> {
        unreachable!()
    }
}
