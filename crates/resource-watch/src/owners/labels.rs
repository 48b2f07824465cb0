//! The labels of namespaces and nodes, read on demand.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use kube::Client;

use super::{memo::Memo, read::Reader};

const FRESH: Duration = Duration::from_secs(30);
const REMEMBERED: usize = 1024;

type Labels = Arc<BTreeMap<String, String>>;

/// Tells the labels of namespaces and nodes. Cheap to clone.
///
/// It watches nothing. It reads an object's metadata when it is asked, and remembers the 1,024 that
/// were used last, each for 30 seconds. If a read fails, that is logged and the last answer stands.
#[derive(Clone)]
pub struct LabelCache(Arc<Shared>);

struct Shared {
    reader: Reader,
    /// By resource and name.
    labels: Memo<(&'static str, String), Labels>,
    warned_of_namespaces: AtomicBool,
    warned_of_nodes: AtomicBool,
}

impl LabelCache {
    /// The client needs the verb `get` on the resources that are asked about.
    pub fn new(client: Client) -> Self {
        Self(Arc::new(Shared {
            reader: Reader::new(client),
            labels: Memo::new(REMEMBERED).fresh_for(FRESH),
            warned_of_namespaces: AtomicBool::new(false),
            warned_of_nodes: AtomicBool::new(false),
        }))
    }

    /// The labels of a namespace, unless it has never been readable.
    pub async fn of_namespace(&self, name: &str) -> Option<Labels> {
        self.get("namespaces", name, &self.0.warned_of_namespaces).await
    }

    /// The labels of a node, unless it has never been readable.
    pub async fn of_node(&self, name: &str) -> Option<Labels> {
        self.get("nodes", name, &self.0.warned_of_nodes).await
    }

    async fn get(&self, resource: &'static str, name: &str, warned: &AtomicBool) -> Option<Labels> {
        // Boxed, as most calls are answered from memory and need no room for a request.
        let read = async { Box::pin(self.0.reader.labels(resource, name, warned)).await };
        self.0.labels.get((resource, name.into()), async { read.await.map(Arc::new) }).await
    }
}

impl fmt::Debug for LabelCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LabelCache").finish_non_exhaustive()
    }
}
