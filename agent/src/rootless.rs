//! The built-in runtime's commands, for a user who is not root.

use anyhow::Result;
use podwright_config::{RuntimeKind, empty_flag::OptionalPath, resolve_root_dir};

use crate::{Command, records, run::oci};

/// Enters a user namespace if the command needs one, and tells the command so. No thread may have
/// started.
pub(crate) fn enter(command: &mut Command) -> Result<()> {
    if nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    let (root_dir, is_rootless): (&mut OptionalPath, _) = match command {
        Command::Run(flags) | Command::Check(flags) if flags.runtime == RuntimeKind::Oci => {
            let flags = &mut **flags;
            (&mut flags.root_dir, &mut flags.is_rootless)
        }
        Command::Images(args) => (&mut args.root_dir, &mut args.is_rootless),
        Command::Stop(args) => {
            let holder = records::holder(&resolve_root_dir(args.root_dir.as_deref())?);
            if holder != Some(RuntimeKind::Oci) {
                return Ok(());
            }
            (&mut args.root_dir, &mut args.is_rootless)
        }
        _ => return Ok(()),
    };
    // Inside, the default would be root's.
    let root_dir = root_dir.insert(resolve_root_dir(root_dir.as_deref())?);
    *is_rootless = true;
    Ok(runtime_oci::enter_user_namespace(&oci::defaults(root_dir, true))?)
}
