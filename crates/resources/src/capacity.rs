//! What the node offers, which may change while it runs.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use podwright_core::resources::ResourceList;
use tokio::sync::watch;

/// The node's resources as a watched value. Clones share it.
#[derive(Clone, Debug)]
pub struct Capacity(watch::Sender<NodeResources>);

impl Capacity {
    /// A machine that has `capacity`, and offers `allocatable` of it to pods.
    pub fn new(capacity: Allocatable, allocatable: Allocatable) -> Self {
        Self(watch::Sender::new(NodeResources { capacity, allocatable, ..Default::default() }))
    }

    /// The resources as they are now. An update waits until the result is dropped.
    pub fn borrow(&self) -> watch::Ref<'_, NodeResources> {
        self.0.borrow()
    }

    /// Changes the resources. Admitted pods keep their shares, even if these no longer fit.
    pub fn update(&self, change: impl FnOnce(&mut NodeResources)) {
        self.0.send_modify(change);
    }

    /// Tells of each update.
    pub fn subscribe(&self) -> watch::Receiver<NodeResources> {
        self.0.subscribe()
    }
}

/// A node's resources at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeResources {
    /// What the machine has.
    pub capacity: Allocatable,
    /// What its pods may ask for together.
    pub allocatable: Allocatable,
    /// The extended resources that an [`Allocator`](crate::Allocator) of your own hands out.
    /// The bytes of huge pages, by resource name. Pods may ask for all of them.
    pub huge_pages: BTreeMap<String, i64>,
    /// Withdraw one by setting it to 0: the Node keeps a name that is merely removed.
    pub extended: BTreeMap<String, i64>,
    /// The resources of device plugins, or `None` on a node that takes no such plugins.
    pub devices: Option<BTreeMap<String, DeviceCount>>,
}

/// How many devices a plugin has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceCount {
    /// The Node's `capacity`.
    pub all: usize,
    /// The Node's `allocatable`.
    pub healthy: usize,
}

impl NodeResources {
    /// The `capacity` and the `allocatable` of the Node's status.
    pub fn quantities(&self) -> [ResourceList; 2] {
        let extended =
            self.extended.iter().map(|(name, count)| (name.clone(), Quantity(count.to_string())));
        let [mut capacity, mut allocatable] = [self.capacity, self.allocatable].map(|built_in| {
            let mut list = built_in.quantities();
            let in_kib = |bytes: i64| Quantity(format!("{}Ki", bytes >> 10));
            list.extend(self.huge_pages.iter().map(|(name, it)| (name.clone(), in_kib(*it))));
            list.extend(extended.clone());
            list
        });
        for (name, count) in self.devices.iter().flatten() {
            capacity.insert(name.clone(), Quantity(count.all.to_string()));
            allocatable.insert(name.clone(), Quantity(count.healthy.to_string()));
        }
        [capacity, allocatable]
    }

    /// Whether a device plugin provides the resource. Then it matters which devices are free, and
    /// not only how many.
    pub fn is_device(&self, resource: &str) -> bool {
        self.devices.as_ref().is_some_and(|devices| devices.contains_key(resource))
    }
}

/// The resources that a node offers to pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocatable {
    /// CPU, in thousandths of a core.
    pub cpu_millis: i64,
    /// Memory, in bytes.
    pub memory: i64,
    /// Local storage, in bytes.
    pub ephemeral_storage: i64,
    /// The number of pods.
    pub pods: i64,
}

impl Allocatable {
    /// The amounts as a Node's status lists them.
    pub fn quantities(self) -> ResourceList {
        let bytes = |n: i64| if n % 1024 == 0 { format!("{}Ki", n / 1024) } else { n.to_string() };
        let mut quantities = ResourceList::new();
        for (resource, amount) in [
            ("cpu", format!("{}m", self.cpu_millis)),
            ("memory", bytes(self.memory)),
            ("ephemeral-storage", bytes(self.ephemeral_storage)),
            ("pods", self.pods.to_string()),
        ] {
            quantities.insert(resource.into(), Quantity(amount));
        }
        quantities
    }
}
