//! NFS exports, mounted by the kernel's client with no helper program.

use std::{
    net::{IpAddr, ToSocketAddrs},
    path::Path,
};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::NFSVolumeSource;
use nix::errno::Errno;
use podwright_core::pod::items;

use crate::{
    disk::{At, make_dirs},
    error::Error,
    mount::{is_mounted, mount, parse_options},
    plugin::{Context, Ready, SetUp, Source, Spec, VolumePlugin},
};

pub(super) struct Nfs;

#[async_trait]
impl VolumePlugin for Nfs {
    fn folder(&self) -> &'static str {
        "kubernetes.io~nfs"
    }

    fn supports(&self, source: Source<'_>) -> bool {
        nfs(source).is_some()
    }

    fn fields(&self) -> &'static [(&'static str, &'static str)] {
        &[("volumes", "nfs")]
    }

    async fn prepare(&self, spec: &Spec<'_>, context: Context<'_>) -> Result<SetUp, Error> {
        let source = nfs(context.source).cloned().unwrap_or_default();
        let (options, read_only) = match context.source {
            Source::Inline(_) => (Vec::new(), source.read_only == Some(true)),
            Source::Persistent(volume) => {
                (items(&volume.mount_options).to_vec(), spec.is_claimed_read_only())
            }
        };
        Ok(Box::new(move |spec: &Spec<'_>| {
            set_up(&spec.dir(), &source, &options, read_only)?;
            Ok(Ready { read_only, ..spec.ready() })
        }))
    }
}

fn nfs(source: Source<'_>) -> Option<&NFSVolumeSource> {
    match source {
        Source::Inline(volume) => volume.nfs.as_ref(),
        Source::Persistent(volume) => volume.nfs.as_ref(),
    }
}

fn set_up(
    dir: &Path,
    source: &NFSVolumeSource,
    options: &[String],
    read_only: bool,
) -> Result<(), Error> {
    if is_mounted(dir)? {
        return Ok(());
    }
    let host = source.server.trim_matches(['[', ']']);
    let addresses = (host, 0).to_socket_addrs().at("resolve", host.as_ref())?;
    let addresses: Vec<_> = addresses.map(|address| address.ip()).collect();
    let export = export(host, &source.path);
    let (flags, options) = parse_options(options, read_only);
    make_dirs(dir, 0o750)?;
    match negotiate(&addresses, &options, &mut |data| mount(&export, dir, "nfs", flags, data)) {
        Err(Errno::ENODEV) => {
            Err(Error::Invalid(format!("mount failed: {export}: the kernel has no NFS client")))
        }
        result => result.at("mount failed:", export.as_ref()),
    }
}

fn export(host: &str, path: &str) -> String {
    if host.contains(':') { format!("[{host}]:{path}") } else { format!("{host}:{path}") }
}

/// Tries each address and, unless the options name one, each version from the newest down.
fn negotiate(
    addresses: &[IpAddr],
    options: &[&str],
    mount: &mut dyn FnMut(&str) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let value = |key| options.iter().rev().find_map(|option| option.strip_prefix(key));
    let versions: &[&str] = match (value("vers=").or(value("nfsvers=")), value("minorversion=")) {
        (None, None) => &["vers=4.2", "vers=4.1", "vers=4.0", "vers=3"],
        (Some("4"), None) => &["minorversion=2", "minorversion=1", "minorversion=0"],
        (None, Some(_)) => &["vers=4"],
        (Some(_), _) => &[""],
    };
    let mut result = Err(Errno::EHOSTUNREACH);
    for address in addresses {
        let address = format!("addr={address}");
        for version in versions {
            let mut data = options.to_vec();
            data.extend([version, address.as_str()].iter().filter(|option| !option.is_empty()));
            result = mount(&data.join(","));
            match result {
                Ok(()) => return result,
                // The ways in which a kernel or a server turns down a version.
                Err(
                    Errno::EPROTONOSUPPORT
                    | Errno::EINVAL
                    | Errno::ENOENT
                    | Errno::EPERM
                    | Errno::EACCES,
                ) => {}
                Err(_) => break,
            }
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use nix::mount::MsFlags;

    use super::*;

    fn attempts(options: &[&str], answer: fn(&str) -> Result<(), Errno>) -> Vec<String> {
        let addresses = ["::1", "127.0.0.1"].map(|address| address.parse().unwrap());
        let mut seen = Vec::new();
        let result = negotiate(&addresses, options, &mut |data| {
            seen.push(data.to_owned());
            answer(data)
        });
        assert_eq!(result, answer(seen.last().unwrap()));
        seen
    }

    #[test]
    fn falls_back_to_the_next_address_and_to_older_versions() {
        let seen = attempts(&["hard"], |data| match data {
            _ if data.ends_with("::1") => Err(Errno::ECONNREFUSED),
            _ if data.contains("4.2") => Err(Errno::EPROTONOSUPPORT),
            _ => Ok(()),
        });
        let expected = ["4.2,addr=::1", "4.2,addr=127.0.0.1", "4.1,addr=127.0.0.1"];
        assert_eq!(seen, expected.map(|rest| format!("hard,vers={rest}")));
    }

    #[test]
    fn keeps_to_a_version_that_was_asked_for() {
        let seen = attempts(&["nfsvers=3"], |_| Err(Errno::EPROTONOSUPPORT));
        assert_eq!(seen, ["nfsvers=3,addr=::1", "nfsvers=3,addr=127.0.0.1"]);
    }

    #[test]
    fn splits_flags_from_the_options_of_the_file_system() {
        let options = ["hard, noexec".to_owned(), "_netdev".to_owned(), "rw".to_owned()];
        let flags = MsFlags::MS_RDONLY | MsFlags::MS_NOEXEC;
        assert_eq!(parse_options(&options, true), (flags, vec!["hard"]));
        assert_eq!(export("::1", "/data"), "[::1]:/data");
    }
}
