//! One execution of a container probe, as the kubelet makes it. Periods and thresholds are the
//! caller's.
//!
//! A probe goes to the `host` that it names, and otherwise to the pod. HTTPS needs the process to
//! have installed a default rustls `CryptoProvider`.

pub use crate::handlers::{Exec, Outcome, Target, probe};
