//! A container's AppArmor profile.

use std::{fs, io, path::Path, sync::Mutex};

use podwright_core::sync::lock;
use runtime_linux::{Profile, Security};

use crate::program;

const NAME: &str = "podwright-default";
const TEXT: &str = include_str!("apparmor.profile");

/// The name of the profile, which is loaded by then. `None` leaves the container unconfined.
pub(super) fn profile(security: &Security, is_privileged: bool) -> io::Result<Option<String>> {
    let enabled = fs::read_to_string("/sys/module/apparmor/parameters/enabled");
    let is_enabled = enabled.is_ok_and(|it| it.starts_with('Y'));
    // Only the machine's root can load one.
    let can_load = || fs::File::open("/sys/kernel/security/apparmor/profiles").is_ok();
    let parser = || program::find("apparmor_parser").filter(|_| is_enabled && can_load());
    let lacking = |what| io::Error::other(format!("appArmorProfile: {what}"));
    let parser = match &security.apparmor {
        Some(Profile::Unconfined) => None,
        Some(Profile::Localhost(name)) if is_enabled => return Ok(Some(name.clone())),
        Some(Profile::Localhost(_)) => return Err(lacking("the kernel has AppArmor off")),
        _ if is_privileged => None,
        None => is_enabled.then(parser).flatten(),
        Some(Profile::RuntimeDefault) => {
            Some(parser().ok_or_else(|| lacking("it takes root, AppArmor and apparmor_parser"))?)
        }
    };
    let Some(parser) = parser else { return Ok(None) };
    // Once for each agent, so that an upgrade replaces it. An administrator may unload it, too.
    static IS_LOADED: Mutex<bool> = Mutex::new(false);
    let mut is_loaded = lock(&IS_LOADED);
    let loaded = fs::read_to_string("/sys/kernel/security/apparmor/profiles")?;
    if !*is_loaded || !loaded.lines().any(|line| line.split(' ').next() == Some(NAME)) {
        // Pinned, the rules keep their meaning under a newer parser or kernel.
        let has_abi = Path::new("/etc/apparmor.d/abi/3.0").exists();
        let abi = if has_abi { "abi <abi/3.0>,\n" } else { "" };
        program::run(
            program::command(&parser).args(["--replace", "--skip-cache"]),
            [abi, TEXT].concat().as_bytes(),
        )?;
        *is_loaded = true;
    }
    Ok(Some(NAME.into()))
}
