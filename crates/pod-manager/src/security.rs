//! A container's effective security context.

use k8s_openapi::api::core::v1::{Container, Pod, SecurityContext};
use podwright_core::pod::PodExt;

use crate::runtime::Image;

/// In the kubelet's words.
#[derive(Debug, thiserror::Error)]
#[error("{cause} (pod: {pod:?}, container: {container})")]
pub(crate) struct Error {
    #[source]
    cause: MayBeRoot,
    pod: String,
    container: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum MayBeRoot {
    #[error("container's runAsUser breaks non-root policy")]
    RunAsUser,
    #[error("container has runAsNonRoot and image will run as root")]
    Image,
    #[error("container has runAsNonRoot and image has a user out of range ({0})")]
    OutOfRange(i64),
    #[error(
        "container has runAsNonRoot and image has non-numeric user ({0}), cannot verify user is non-root"
    )]
    Named(String),
}

/// The container's own settings, with the pod's filling the gaps. Fails if the container would
/// break its `runAsNonRoot`.
pub(crate) fn effective(
    pod: &Pod,
    container: &Container,
    image: &Image,
) -> Result<SecurityContext, Error> {
    let own = container.security_context.clone().unwrap_or_default();
    let shared = pod.spec().security_context.clone().unwrap_or_default();
    let context = SecurityContext {
        run_as_user: own.run_as_user.or(shared.run_as_user),
        run_as_group: own.run_as_group.or(shared.run_as_group),
        run_as_non_root: own.run_as_non_root.or(shared.run_as_non_root),
        se_linux_options: own.se_linux_options.or(shared.se_linux_options),
        seccomp_profile: own.seccomp_profile.or(shared.seccomp_profile),
        app_armor_profile: own.app_armor_profile.or(shared.app_armor_profile),
        ..own
    };
    if context.run_as_non_root == Some(true) {
        check_non_root(context.run_as_user, &image.user).map_err(|cause| Error {
            cause,
            pod: pod.describe(),
            container: container.name.clone(),
        })?;
    }
    Ok(context)
}

fn check_non_root(run_as_user: Option<i64>, image_user: &str) -> Result<(), MayBeRoot> {
    let image_uid = if image_user.is_empty() { Ok(0) } else { image_user.parse::<i64>() };
    match (run_as_user, image_uid) {
        (Some(0), _) => Err(MayBeRoot::RunAsUser),
        (Some(_), _) | (None, Ok(1..=0x7fff_ffff)) => Ok(()),
        (None, Ok(0)) => Err(MayBeRoot::Image),
        // The kernel would cut it to 32 bits, which may leave 0.
        (None, Ok(uid)) => Err(MayBeRoot::OutOfRange(uid)),
        (None, Err(_)) => Err(MayBeRoot::Named(image_user.into())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_cluster::test_pod;

    #[test]
    fn a_containers_settings_win_over_the_pods() {
        let pod = test_pod(json!({
            "securityContext": {"runAsUser": 1, "runAsGroup": 2},
            "containers": [{"name": "app", "securityContext": {"runAsUser": 3}}],
        }));
        let context = effective(&pod, &pod.spec().containers[0], &Image::default()).unwrap();
        assert_eq!((context.run_as_user, context.run_as_group), (Some(3), Some(2)));
    }

    #[test]
    fn non_root_must_be_provable() {
        assert_eq!(check_non_root(None, "1000"), Ok(()));
        assert_eq!(check_non_root(Some(1000), "root"), Ok(()));
        for (user, image_user) in
            [(Some(0), "1000"), (None, ""), (None, "0"), (None, "app"), (None, "4294967296")]
        {
            assert!(check_non_root(user, image_user).is_err(), "{user:?} {image_user}");
        }
    }
}
