//! What the agent's own user may do.

use podwright_supervisor::User;
use rustix::{
    process::{getegid, geteuid, getgroups},
    thread::{CapabilitySet, capabilities},
};

pub(crate) struct Rights {
    pub(crate) user: User,
    pub(crate) can_mount: bool,
}

impl Rights {
    pub(crate) fn of_this_process() -> Self {
        let groups = getgroups().unwrap_or_default().iter().map(|gid| gid.as_raw()).collect();
        let is_admin =
            capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN));
        Self {
            user: User { uid: geteuid().as_raw(), gid: getegid().as_raw(), groups },
            can_mount: is_admin && geteuid().is_root(),
        }
    }

    pub(crate) fn is_root(&self) -> bool {
        self.user.uid == 0
    }

    pub(crate) fn is_in_group(&self, gid: i64) -> bool {
        self.user.groups.iter().chain([&self.user.gid]).any(|own| i64::from(*own) == gid)
    }
}
