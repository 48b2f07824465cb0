use std::{fs, path::Path};

use tokio::process::Command;

use crate::support::{PODWRIGHT, output_of, stdout_of};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn script(name: &str) -> Command {
    Command::new(format!("{REPOSITORY}/scripts/{name}"))
}

async fn files_in(folder: &Path) -> String {
    stdout_of(Command::new("find").arg(folder).args(["!", "-type", "d", "-printf", "%P\n"]), b"")
        .await
}

#[tokio::test]
#[ignore = "needs systemd-analyze: run scripts/test"]
async fn the_installed_units_are_sound_and_an_uninstall_leaves_nothing() {
    let (prefix, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let prefix = prefix.path();
    stdout_of(script("install").arg(PODWRIGHT).env("PREFIX", prefix), b"").await;
    let page = fs::read_to_string(prefix.join("share/man/man1/podwright-run.1")).unwrap();
    assert!(page.contains(r"\-\-kubeconfig"), "{page}");

    let (kubelet, drop_ins) =
        (elsewhere.path().join("kubelet.service"), elsewhere.path().join("kubelet.service.d"));
    fs::write(&kubelet, "[Service]\nExecStart=/absent/kubelet\n").unwrap();
    fs::create_dir(&drop_ins).unwrap();
    fs::copy(prefix.join("share/podwright/20-podwright.conf"), drop_ins.join("20.conf")).unwrap();
    let units = prefix.join("lib/systemd/system");
    for unit in [units.join("podwright.service"), units.join("podwright-observe.service"), kubelet]
    {
        let verdict = output_of(Command::new("systemd-analyze").arg("verify").arg(unit), b"").await;
        assert!(verdict.status.success() && verdict.stderr.is_empty(), "{verdict:?}");
    }

    stdout_of(script("install").arg("--uninstall").env("PREFIX", prefix), b"").await;
    assert_eq!(files_in(prefix).await, "");
}

#[tokio::test]
#[ignore = "needs dpkg-dev: run scripts/test"]
async fn the_package_holds_the_program_its_units_and_its_manual() {
    let folder = tempfile::tempdir().unwrap();
    let package = stdout_of(script("deb").arg(PODWRIGHT).env("OUT", folder.path()), b"").await;
    let tree = folder.path().join("tree");
    stdout_of(Command::new("dpkg-deb").args(["-R", package.trim()]).arg(&tree), b"").await;
    let files = files_in(&tree).await;
    for file in [
        "DEBIAN/prerm",
        "usr/bin/podwright",
        "usr/lib/systemd/system/podwright.service",
        "usr/lib/systemd/system/podwright-observe.service",
        "usr/share/podwright/20-podwright.conf",
        "usr/share/bash-completion/completions/podwright",
        "usr/share/man/man1/podwright.1.gz",
    ] {
        assert!(files.lines().any(|line| line == file), "{file} is not among:\n{files}");
    }
    assert!(fs::read_to_string(tree.join("DEBIAN/control")).unwrap().contains("Depends: libc6"));
}
