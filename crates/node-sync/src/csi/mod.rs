//! What the cluster is told of the node's CSI drivers and volumes.

pub(crate) mod drivers;
pub(crate) mod in_use;
#[cfg(test)]
mod tests;
