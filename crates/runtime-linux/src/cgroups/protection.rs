//! Holds memory back for the higher QoS classes, and for the node's own services.

use std::io;

use podwright_host::cgroup::Limits;

use super::{QOS_CLASSES, Session, names};

impl Session<'_> {
    /// For what the Guaranteed and the Burstable pods request. A class that already holds more than
    /// it would get keeps its limit, and that is an error.
    pub async fn protect_memory(&mut self, requests: [i64; 2]) -> io::Result<()> {
        self.prepare_classes().await?;
        let (config, driver) = (self.config, self.manager.driver());
        let classes = config.qos.of_classes(requests, config.pods_budget.memory);
        let classes = QOS_CLASSES.map(|class| self.class_path(class)).into_iter().zip(classes);
        let services = config.reserved_cgroups.iter().map(|(name, budget)| {
            let memory_min = budget.memory.and_then(|bytes| config.qos.protected(bytes));
            (names::given_path(name, driver), Limits { memory_min, ..Limits::default() })
        });
        let mut outcome = Ok(());
        for (path, limits) in Vec::from_iter(classes.chain(services)) {
            if limits.memory.or(limits.memory_min).is_some() {
                outcome = outcome.and(self.manager.limit_without_killing(&path, limits).await);
            }
        }
        outcome
    }
}
