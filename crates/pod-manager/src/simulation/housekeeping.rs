//! What only a housekeeper asks of the simulated runtime.

use async_trait::async_trait;

use super::SimRuntime;
use crate::runtime::{Image, ImageCollection, ImageStore, LogRotation, RuntimeError};

#[async_trait]
impl ImageCollection for SimRuntime {
    async fn image_store(&self) -> Result<Option<ImageStore>, RuntimeError> {
        Ok(self.state().image_dir.clone().map(|path| ImageStore { path, ..ImageStore::default() }))
    }

    async fn images(&self) -> Result<Vec<Image>, RuntimeError> {
        Ok(self.state().images.clone())
    }

    async fn images_in_use(&self) -> Result<Vec<String>, RuntimeError> {
        Ok(self.unless_failing("images_in_use")?.in_use.clone())
    }

    async fn remove_image(&self, id: &str) -> Result<(), RuntimeError> {
        let mut state = self.unless_failing(id)?;
        state.images.retain(|image| image.id != id);
        state.removed.push(id.into());
        state.after_removal.take().into_iter().for_each(|then| then());
        Ok(())
    }
}

#[async_trait]
impl LogRotation for SimRuntime {
    async fn reopen_log(&self, id: &str) -> Result<(), RuntimeError> {
        std::fs::File::create_new(&self.unless_failing(id)?.log).unwrap();
        Ok(())
    }
}
