//! Fields that only newer versions of Kubernetes have.

/// An `Option` that is read from a field of this version of Kubernetes, or `None` if the
/// application has chosen an older `k8s-openapi`. There, the expression is not compiled.
///
/// ```
/// # use k8s_openapi::api::core::v1::PodSpec;
/// let spec = PodSpec::default();
/// let name: Option<&str> = podwright_core::since!(1.34, spec.hostname_override.as_deref());
/// assert_eq!(name, None);
/// ```
#[macro_export]
macro_rules! since {
    (1.34, $field:expr) => { $crate::since!(@k8s_if_ge_1_34, $field) };
    (1.35, $field:expr) => { $crate::since!(@k8s_if_ge_1_35, $field) };
    (1.37, $field:expr) => { $crate::since!(@k8s_if_ge_1_37, $field) };
    (@$if_new_enough:ident, $field:expr) => {{
        #[allow(unused_assignments, unused_mut, reason = "varies with the API version")]
        let mut value = None;
        ::k8s_openapi::$if_new_enough! { value = $field; }
        value
    }};
}
