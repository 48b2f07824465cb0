//! Joining a cluster, and the credentials that a node needs there.

mod certificates;
mod newcomer;
