//! Who a container runs as.

use std::io;

use podwright_core::pod::PodExt;
use podwright_supervisor::User;

use super::Inputs;
use crate::rootless;

/// The image's `/etc/passwd` and `/etc/group`.
struct Accounts {
    passwd: String,
    group: String,
}

impl Inputs<'_> {
    pub(super) fn user(&self) -> io::Result<User> {
        let (asked, read) = (&self.spec.security, |path| self.rootfs.read(path));
        let accounts = Accounts { passwd: read("/etc/passwd")?, group: read("/etc/group")? };
        let (added, is_strict) = runtime_linux::supplemental_groups(self.sandbox.pod.spec());
        let name =
            asked.run_as_user.map_or_else(|| self.spec.image.user.clone(), |it| it.to_string());
        let mut user = accounts.user(&name, asked.run_as_group.map(id).transpose()?, is_strict)?;
        let added = added.into_iter().map(id).collect::<io::Result<Vec<_>>>()?;
        user.groups.extend(&added);
        user.groups.sort_unstable();
        user.groups.dedup();
        if self.node.config.is_rootless() {
            rootless::fit(&mut user, &added)?;
        }
        Ok(user)
    }
}

/// The largest 32-bit value would mean "leave it as it is", which is root.
fn id(number: i64) -> io::Result<u32> {
    let valid = i32::try_from(number).ok().and_then(|id| u32::try_from(id).ok());
    valid.ok_or_else(|| io::Error::other(format!("{number} is no user or group ID")))
}

/// Each line's name, its number and its fourth field.
fn lines(file: &str) -> impl Iterator<Item = (&str, i64, &str)> {
    file.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some((fields.next()?, fields.nth(1)?.parse().ok()?, fields.next().unwrap_or_default()))
    })
}

impl Accounts {
    /// A number is always a number, even if the image has a user of that name: `runAsNonRoot` has
    /// been checked against it.
    fn user(&self, name: &str, gid: Option<u32>, is_strict: bool) -> io::Result<User> {
        let number = if name.is_empty() { Some(0) } else { name.parse::<i64>().ok() };
        let account = lines(&self.passwd).find(|it| number.map_or(it.0 == name, |uid| it.1 == uid));
        let missing = || io::Error::other(format!("the image has no user {name:?}"));
        let uid = id(number.or(account.map(|it| it.1)).ok_or_else(missing)?)?;
        let own_group = account.and_then(|it| it.2.parse().ok()).unwrap_or(0);
        let gid = gid.map_or_else(|| id(own_group), Ok)?;
        let is_member =
            |members: &str| account.is_some_and(|it| members.split(',').any(|name| name == it.0));
        let groups = lines(&self.group).filter(|group| !is_strict && is_member(group.2));
        // Or else a set-group-ID program could shed the group, and with it a denial.
        let groups = groups.map(|group| id(group.1)).chain([Ok(gid)]);
        Ok(User { uid, gid, groups: groups.collect::<io::Result<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_accounts_cannot_make_a_user_root() {
        let passwd = "1000:x:0:0\napp:x:7:8::/:/bin/sh\r\nwraps:x:4294967296:0\nbroken".into();
        let accounts = Accounts { passwd, group: "staff:x:50:other,app\n".into() };
        let user = |name, gid, is_strict| {
            accounts.user(name, gid, is_strict).map(|it| (it.uid, it.gid, it.groups)).ok()
        };
        assert_eq!(user("app", None, false), Some((7, 8, vec![50, 8])));
        assert_eq!(user("7", Some(9), true), Some((7, 9, vec![9])));
        assert_eq!(user("1000", None, false), Some((1000, 0, vec![0])));
        for name in ["absent", "wraps", "4294967296", "4294967295", "-1"] {
            assert_eq!(user(name, None, false), None, "{name}");
        }
    }
}
