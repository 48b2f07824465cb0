//! Times the steps of CSI volumes.

use podwright_core::metric::Metric;
use tokio::time::Instant;

use crate::durations::{observe, operations_metric};

pub(super) struct Operations(pub(super) Metric);

impl Default for Operations {
    fn default() -> Self {
        Self(operations_metric())
    }
}

impl Operations {
    pub(super) async fn timed<T, E>(
        &self,
        name: &'static str,
        (driver, is_migrated): (&str, bool),
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (began, result) = (Instant::now(), work.await);
        let plugin = format!("kubernetes.io/csi:{driver}");
        observe(&self.0, name, (&plugin, is_migrated), began.elapsed(), result.is_ok());
        result
    }
}
