//! A container's filter of system calls.

use std::io;

use nix::{libc, sched::CloneFlags};
use podwright_core::file::about;
use runtime_linux::Profile;
use rustix::thread::CapabilitySet;
use serde_json::{Map, Value, json};

use crate::user_file;

const SYSCALLS: &str = include_str!("syscalls.txt");
/// Linux, with 32-bit names, with the version 2.6, with both, and the question which it is.
const PERSONALITIES: [u64; 5] = [0, 8, 0x2_0000, 0x2_0008, 0xffff_ffff];
/// The flags of `clone` that make a namespace.
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWNS
    .union(CloneFlags::CLONE_NEWUTS)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWUSER)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWCGROUP);

pub(super) fn profile(asked: &Profile, granted: CapabilitySet) -> io::Result<Option<Value>> {
    Ok(match asked {
        Profile::Unconfined => None,
        Profile::RuntimeDefault => Some(default(granted)),
        Profile::Localhost(path) => {
            let profile = user_file::read::<Map<_, _>>(path.as_ref());
            Some(profile.map_err(about("cannot load the seccomp profile"))?.into())
        }
    })
}

fn allowed(granted: CapabilitySet) -> Vec<&'static str> {
    let words = SYSCALLS.lines().filter(|it| !it.starts_with('#')).flat_map(str::split_whitespace);
    let (mut names, mut is_granted) = (Vec::new(), false);
    for word in words {
        match word.strip_suffix(':') {
            Some("ANY") => is_granted = true,
            Some(name) => is_granted = granted.iter_names().any(|(has, _)| has == name),
            None => names.extend(is_granted.then_some(word)),
        }
    }
    names
}

fn default(granted: CapabilitySet) -> Value {
    let allow_if = |name: &str, index: usize, op: &str, value: u64| {
        let argument = json!({"index": index, "op": format!("SCMP_CMP_{op}"), "value": value});
        json!({"names": [name], "action": "SCMP_ACT_ALLOW", "args": [argument]})
    };
    let mut rules = vec![json!({"names": allowed(granted), "action": "SCMP_ACT_ALLOW"})];
    rules.extend(PERSONALITIES.map(|it| allow_if("personality", 0, "EQ", it)));
    // Every family but those for the kernel's ciphers and for the hypervisor, which have no
    // namespace. Each is named, since the kernel ignores an argument's upper half and a filter does not.
    rules.push(allow_if("socket", 0, "LT", libc::AF_ALG as u64));
    let later = (libc::AF_ALG + 1..=AF_LAST).filter(|family| *family != libc::AF_VSOCK);
    rules.extend(later.map(|family| allow_if("socket", 0, "EQ", family as u64)));
    if !granted.contains(CapabilitySet::SYS_ADMIN) {
        let flags_index = usize::from(cfg!(target_arch = "s390x"));
        rules.push(allow_if("clone", flags_index, "MASKED_EQ", NAMESPACES.bits() as u64));
        // A filter cannot see its flags. With this error, the C library falls back to `clone`.
        rules.push(
            json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS}),
        );
    }
    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_X32"],
        "aarch64" => &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
        _ => &[],
    };
    json!({"defaultAction": "SCMP_ACT_ERRNO", "architectures": architectures, "syscalls": rules})
}

/// `AF_MCTP`.
const AF_LAST: i32 = 45;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_opens_its_own_calls_only() {
        let (plain, admin) = (allowed(CapabilitySet::empty()), allowed(CapabilitySet::SYS_ADMIN));
        assert!(plain.contains(&"read") && admin.contains(&"mount"));
        for name in ["mount", "unshare", "bpf", "keyctl", "io_uring_setup", "socket", "clone"] {
            assert!(!plain.contains(&name), "{name}");
        }
        assert!(!admin.contains(&"init_module"));
        let headings = SYSCALLS.split_whitespace().filter_map(|word| word.strip_suffix(':'));
        let unknown = headings.filter(|name| CapabilitySet::from_name(name).is_none());
        assert_eq!(Vec::from_iter(unknown), ["ANY"]);
    }
}
