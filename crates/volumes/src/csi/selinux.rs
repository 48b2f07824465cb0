//! Labels a volume for SELinux by a mount option, which spares the runtime a walk over its files.

use std::{collections::BTreeSet, fs, path::Path};

use k8s_openapi::api::core::v1::{Pod, SELinuxOptions};
use podwright_core::pod::{PodExt, items, text};

use crate::error::Error;

/// Which volumes are mounted with their pod's SELinux label, if their driver can do that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SeLinuxMount {
    /// The machine has no SELinux.
    #[default]
    Disabled,
    /// None: the runtime labels the files.
    Never,
    /// Those that only one pod can use.
    ReadWriteOncePod,
    /// All, as under the feature gate `SELinuxMount`.
    All,
}

impl SeLinuxMount {
    /// This setting, if the machine has SELinux. Blocks.
    #[must_use]
    pub fn if_enabled(self) -> Self {
        if Path::new("/sys/fs/selinux/enforce").exists() { self } else { Self::Disabled }
    }

    /// The label for the volume that has these names in the pod.
    pub(super) fn label(
        self,
        pod: &Pod,
        names: &[String],
        is_exclusive: bool,
    ) -> Result<Option<String>, Error> {
        let of_pod = pod.spec().security_context.as_ref();
        let is_wanted = of_pod.is_none_or(|it| text(&it.se_linux_change_policy) != "Recursive");
        if !is_wanted || !(self == Self::All || (self == Self::ReadWriteOncePod && is_exclusive)) {
            return Ok(None);
        }
        let users = pod.all_containers().filter(|container| {
            items(&container.volume_mounts).iter().any(|mount| names.contains(&mount.name))
        });
        let labels = BTreeSet::from_iter(users.map(|container| {
            let own =
                container.security_context.as_ref().and_then(|it| it.se_linux_options.as_ref());
            own.or(of_pod.and_then(|it| it.se_linux_options.as_ref())).and_then(file_label)
        }));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_:.,-".contains(c);
        match Vec::from_iter(labels).as_slice() {
            [] | [None] => Ok(None),
            [Some(label)] if label.chars().all(is_plain) => Ok(Some(label.clone())),
            [Some(label)] => Err(Error::Invalid(format!("{label:?} is no SELinux label"))),
            _ => Err(Error::invalid("volume is used with two different SELinux contexts")),
        }
    }

    /// Blocks. Whether the runtime can label the files at a mount point.
    pub(super) fn can_relabel(self, path: &Path) -> bool {
        self != Self::Disabled
            && fs::read("/proc/self/mounts").is_ok_and(|mounts| {
                let mounts = String::from_utf8_lossy(&mounts);
                let mounts = mounts.lines().filter_map(|line| {
                    let mut fields = line.split(' ');
                    fields.nth(1).zip(fields.nth(1))
                });
                let holders = mounts.filter(|(point, _)| path.starts_with(point));
                let innermost = holders.max_by_key(|(point, _)| point.len());
                innermost.is_some_and(|(_, options)| options.split(',').any(|it| it == "seclabel"))
            })
    }
}

/// Without a level, the runtime picks one that nobody can know beforehand.
fn file_label(options: &SELinuxOptions) -> Option<String> {
    let level = Some(text(&options.level)).filter(|level| !level.is_empty())?;
    let user = Some(text(&options.user)).filter(|user| !user.is_empty()).unwrap_or("system_u");
    Some(format!("{user}:object_r:container_file_t:{level}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{SeLinuxMount::*, *};

    #[test]
    fn a_volume_is_labelled_only_if_its_containers_agree_on_a_level() {
        let label = |setting: SeLinuxMount, is_exclusive, of_pod: Value, own: Value| {
            let mounts = json!([{"name": "data", "mountPath": "/data"}]);
            let containers = json!([
                {"name": "a", "volumeMounts": mounts},
                {"name": "b", "volumeMounts": mounts, "securityContext": own},
            ]);
            let pod = json!({"spec": {"securityContext": of_pod, "containers": containers}});
            let label = setting.label(
                &serde_json::from_value(pod).unwrap(),
                &["data".into()],
                is_exclusive,
            );
            label.map_err(|error| error.to_string())
        };
        let level = |level| json!({"seLinuxOptions": {"level": level}});
        let labelled = Ok(Some("system_u:object_r:container_file_t:s0:c1,c2".into()));
        assert_eq!(label(ReadWriteOncePod, true, level("s0:c1,c2"), json!({})), labelled);
        assert_eq!(label(All, false, level("s0:c1,c2"), level("s0:c1,c2")), labelled);
        assert_eq!(label(ReadWriteOncePod, false, level("s0"), json!({})), Ok(None));
        assert_eq!(label(Disabled, true, level("s0"), json!({})), Ok(None));
        assert_eq!(label(All, true, json!({}), json!({})), Ok(None));
        let recursive =
            json!({"seLinuxChangePolicy": "Recursive", "seLinuxOptions": {"level": "s0"}});
        assert_eq!(label(All, true, recursive, json!({})), Ok(None));
        assert!(label(All, true, level("s0"), level("s1")).unwrap_err().contains("two different"));
        assert!(
            label(All, true, level("s0\",rw"), json!({})).unwrap_err().contains("no SELinux label")
        );
    }
}
