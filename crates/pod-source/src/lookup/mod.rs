//! Whose is this process, cgroup, container, log file or address?

mod cgroups;
mod containers;
#[cfg(feature = "api")]
mod enrich;
mod found;
mod host;
mod paths;
mod query;
mod search;

#[cfg(feature = "api")]
pub use self::enrich::{Enriched, Enricher, Wanted};
pub(crate) use self::{
    cgroups::Host,
    search::{Search, Step},
};
pub use self::{
    found::{Found, LookupError},
    host::HostPaths,
    query::Lookup,
};
