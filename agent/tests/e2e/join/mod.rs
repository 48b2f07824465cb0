//! Joining a cluster, and the credentials that a node needs there.

mod certificates;
pub(crate) mod check;
mod newcomer;
mod providers;
