//! A container's first process.

use std::{collections::HashMap, io, path::Path};

use nix::{libc, sys::signal::Signal};
use podwright_core::pod::{PodExt, text};
use podwright_host::limits;
use podwright_supervisor::{Options, User};
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use super::{Inputs, capabilities};
use crate::sandbox::hostname;

pub(crate) const TERM: &str = "TERM=xterm";
const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

impl Inputs<'_> {
    pub(super) fn process(
        &self,
        user: &User,
        device_env: &[String],
        granted: CapabilitySet,
        oom_score: i64,
    ) -> io::Result<Value> {
        let (spec, image) = (self.spec, self.image);
        // A container that is not confined as it asks must not run.
        if spec.security.se_linux_options.is_some() && has_selinux() {
            return Err(io::Error::other("seLinuxOptions: this runtime gives no SELinux labels"));
        }
        let args = match (&spec.command[..], &spec.args[..]) {
            ([], []) => [&image.entrypoint[..], &image.cmd].concat(),
            ([], args) => [&image.entrypoint, args].concat(),
            (command, args) => [command, args].concat(),
        };
        // Docker writes an entry point that has been cleared as one empty word.
        let is_cleared = spec.command.is_empty() && image.entrypoint == [""];
        let args = &args[usize::from(is_cleared)..];
        if args.is_empty() {
            return Err(io::Error::other("no command specified"));
        }
        let mut folders = [text(&spec.container.working_dir), &image.working_dir].into_iter();
        let cwd = Path::new("/").join(folders.find(|it| !it.is_empty()).unwrap_or_default());

        let tty = spec.container.tty == Some(true);
        let env = image
            .env
            .iter()
            .cloned()
            .chain(spec.env.iter().map(|(name, value)| format!("{name}={value}")))
            .chain(device_env.iter().cloned());
        let can_lower = capabilities::own().contains(CapabilitySet::SYS_RESOURCE)
            && !self.node.config.is_rootless();
        let granted = capabilities::names(granted);
        Ok(json!({
            "terminal": tty,
            "user": {"uid": user.uid, "gid": user.gid, "additionalGids": user.groups},
            "args": args,
            "env": with_defaults(tty, &hostname(self.sandbox), env),
            "cwd": cwd,
            "capabilities": {"bounding": granted, "effective": granted, "permitted": granted},
            "noNewPrivileges": spec.security.allow_privilege_escalation == Some(false),
            "oomScoreAdj": if can_lower { oom_score } else { oom_score.max(limits::oom_score_adj()) },
        }))
    }

    pub(super) fn options(&self) -> io::Result<Options> {
        let container = &self.spec.container;
        let name = podwright_runtime::stop_signal(container).unwrap_or(&self.image.stop_signal);
        let unknown = || {
            let pod = self.sandbox.pod.name();
            io::Error::other(format!("{pod}: there is no stop signal {name:?}"))
        };
        Ok(Options {
            stdin: container.stdin == Some(true),
            stdin_once: container.stdin_once == Some(true),
            tty: container.tty == Some(true),
            stop_signal: signal(name).ok_or_else(unknown)?,
        })
    }
}

fn has_selinux() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

/// An image's own `HOSTNAME` wins too: some servers listen on the address that it names.
fn with_defaults(tty: bool, hostname: &str, given: impl Iterator<Item = String>) -> Vec<String> {
    let defaults = [PATH].into_iter().chain(tty.then_some(TERM)).map(String::from);
    last_of_each(defaults.chain([format!("HOSTNAME={hostname}")]).chain(given))
}

/// Each variable keeps its first place, and gets its last value.
fn last_of_each(variables: impl Iterator<Item = String>) -> Vec<String> {
    let (mut kept, mut places) = (Vec::new(), HashMap::new());
    for variable in variables {
        let Some((name, _)) = variable.split_once('=') else { continue };
        match *places.entry(name.to_owned()).or_insert(kept.len()) {
            place if place < kept.len() => kept[place] = variable,
            _ => kept.push(variable),
        }
    }
    kept
}

/// For `SIGQUIT`, `quit`, `3` or `SIGRTMIN+3`.
fn signal(name: &str) -> Option<i32> {
    let (name, first, last) = (name.to_uppercase(), libc::SIGRTMIN(), libc::SIGRTMAX());
    let number = match name.trim_start_matches("SIG") {
        "" => libc::SIGTERM,
        "CLD" => libc::SIGCHLD,
        "IOT" => libc::SIGABRT,
        "POLL" => libc::SIGIO,
        "RTMIN" => first,
        "RTMAX" => last,
        name => match name.split_at_checked(5) {
            Some(("RTMIN", offset)) => first.checked_add(offset.parse().ok()?)?,
            Some(("RTMAX", offset)) => last.checked_add(offset.parse().ok()?)?,
            _ => name
                .parse()
                .ok()
                .or(format!("SIG{name}").parse().ok().map(|it: Signal| it as i32))?,
        },
    };
    (1..=last).contains(&number).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_given_variable_replaces_its_default() {
        let given = ["A=1", "HOSTNAME=0.0.0.0", "A=2"].map(String::from).into_iter();
        assert_eq!(with_defaults(false, "pod", given), [PATH, "HOSTNAME=0.0.0.0", "A=2"]);
        assert_eq!(with_defaults(true, "pod", std::iter::empty()), [PATH, TERM, "HOSTNAME=pod"]);
    }

    #[test]
    fn a_signal_is_known_by_any_of_its_names() {
        let known = ["", "SIGQUIT", "quit", "3", "SIGRTMIN+3", "RTMAX-1"].map(signal);
        assert_eq!(known, [15, 3, 3, 3, libc::SIGRTMIN() + 3, 63].map(Some));
        assert_eq!(["SIGNONE", "0", "65", "RTMAX+1", "RTMIN+2147483647"].map(signal), [None; 5]);
    }
}
