//! Joining a cluster, and the credentials that a node needs there.

mod authorities;
mod certificates;
pub(crate) mod check;
mod credentials;
pub(crate) mod newcomer;
mod providers;
