//! Exact arithmetic on Kubernetes quantities such as `1.5Gi`, `100m` and `2e3`.
//!
//! ```
//! use pod_manager::quantity;
//!
//! assert_eq!(quantity::value("1.5Gi"), Ok(1_610_612_736));
//! assert_eq!(quantity::millis("0.1"), Ok(100));
//! ```

#[doc(inline)]
pub use pod_source::quantity::{InvalidQuantity, millis, value};
