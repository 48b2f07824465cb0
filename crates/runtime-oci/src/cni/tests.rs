use std::os::unix::fs::PermissionsExt;

use super::*;

/// A chain of two plugins, which note each call and fail or dawdle while a file names them.
fn chain(folder: &Path) -> Attachment {
    let script = r#"#!/bin/sh
cd "${0%/*}"
echo "$CNI_COMMAND ${0##*/} netns=$CNI_NETNS $(cat)" >>calls
if [ -e "${0##*/}.dawdles" ]; then sleep "$(cat "${0##*/}.dawdles")"; fi
if [ -e "${0##*/}.fails" ]; then echo '{"code": 11, "msg": "not now"}'; exit 1; fi
echo '{"ips": [{"address": "fd00::2/64"}, {"address": "10.0.0.2/24"}]}'
"#;
    for name in ["first", "second"] {
        // Written by another process, so that no fork of this one can have it open.
        let mut write = crate::program::command("/bin/sh".as_ref());
        write.args(["-c", r#"cat >"$0""#]).arg(folder.join(name));
        crate::program::run(&mut write, script.as_bytes()).unwrap();
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let plugins = json!([{"type": "first"}, {"type": "second", "capabilities": {"dns": true}}]);
    let list = json!({"name": "n", "cniVersion": "1.0.0", "plugins": plugins});
    fs::write(folder.join("10-a.conflist"), format!("\u{FEFF}{list:#}\r\n")).unwrap();
    let network = Network::load(folder, &[folder.into()]).unwrap();
    let capabilities = [("dns".into(), 1.into()), ("other".into(), 2.into())].into_iter().collect();
    Attachment { id: "s".into(), network, arguments: String::new(), capabilities }
}

fn in_time() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

#[test]
fn the_plugins_of_an_add_share_one_deadline() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, namespace) = (folder.path(), Path::new("/no/such/namespace"));
    let attachment = chain(folder);
    // Either would finish in time, if it had all of it.
    let slow = ["first.dawdles", "second.dawdles"].map(|name| folder.join(name));
    slow.iter().for_each(|file| fs::write(file, "0.6").unwrap());
    let error = attachment.add(folder, namespace, Instant::now() + Duration::from_secs(1));
    assert!(error.unwrap_err().to_string().ends_with("it did not finish in time"));

    slow.iter().for_each(|file| fs::remove_file(file).unwrap());
    Attachment::delete(folder, namespace).unwrap();
    assert_eq!(fs::read_to_string(folder.join("calls")).unwrap().matches("DEL ").count(), 2);
}

#[test]
fn del_runs_backwards_from_the_record_until_it_has_worked() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, namespace) = (folder.path(), Path::new("/no/such/namespace"));
    let ips = chain(folder).add(folder, namespace, in_time()).unwrap();
    assert_eq!(json!(ips), json!(["10.0.0.2", "fd00::2"]));

    fs::remove_file(folder.join("10-a.conflist")).unwrap();
    fs::write(folder.join("second.fails"), "").unwrap();
    let error = Attachment::delete(folder, namespace).unwrap_err().to_string();
    assert_eq!(error, r#"the CNI plugin "second" failed: not now"#);
    fs::remove_file(folder.join("second.fails")).unwrap();
    for _ in 0..2 {
        Attachment::delete(folder, namespace).unwrap();
    }

    let calls = fs::read_to_string(folder.join("calls")).unwrap();
    let summary = |line: &str| {
        let (call, input) = line.split_once(" {").unwrap();
        let input: Value = serde_json::from_str(&format!("{{{input}")).unwrap();
        format!("{call} {} {}", input["prevResult"].is_object(), input["runtimeConfig"])
    };
    let del = [r#"DEL second netns= true {"dns":1}"#, "DEL first netns= true null"];
    let add = [
        "ADD first netns=/no/such/namespace false null",
        r#"ADD second netns=/no/such/namespace true {"dns":1}"#,
    ];
    assert_eq!(Vec::from_iter(calls.lines().map(summary)), [add, del, del].concat());
}

#[test]
fn the_next_network_takes_over_from_plugins_that_are_gone() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, namespace) = (folder.path(), Path::new("/no/such/namespace"));
    chain(folder).add(folder, namespace, in_time()).unwrap();
    fs::remove_file(folder.join("second")).unwrap();
    Attachment::delete(folder, namespace).unwrap_err();
    fs::write(folder.join("00-new.conf"), r#"{"name": "new", "type": "first"}"#).unwrap();
    Attachment::delete(folder, namespace).unwrap();
    assert!(fs::read_to_string(folder.join("calls")).unwrap().contains(r#""name":"new""#));
}

#[test]
fn what_is_missing_is_named_with_its_cure() {
    let folder = tempfile::tempdir().unwrap();
    let load = || Network::load(folder.path(), &["/bin".into()]).unwrap_err().to_string();
    assert!(load().contains("--cni-conf-dir"));
    for (content, cause) in [
        (r#"{"name": "n", "type": "sh", "ipam": {"type": "absent"}}"#, r#""absent" is not in"#),
        (r#"{"name": "n", "type": "../bin/sh"}"#, "--cni-bin-dir"),
        (r#"{"name": "n", "plugins": []}"#, "no plugin"),
        (r#"{"name": "n", "#, "EOF"),
    ] {
        fs::write(folder.path().join("a.conf"), content).unwrap();
        assert!(load().contains("a.conf") && load().contains(cause), "{}", load());
    }
}

#[test]
fn only_the_pods_own_interface_gives_addresses() {
    let ips = json!([{"interface": 0, "address": "10.0.0.1/24"}, {"interface": 1, "address": "10.0.0.2/24"}]);
    let result = json!({"interfaces": [{"name": "br0"}, {"name": "eth0"}], "ips": ips});
    assert_eq!(json!(addresses(&result)), json!(["10.0.0.2"]));
    assert_eq!(json!(addresses(&json!({"ip4": {"ip": "10.0.0.3/8"}}))), json!(["10.0.0.3"]));
}

#[test]
fn a_configuration_that_add_and_del_both_refuse_does_not_hold_the_pod() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, namespace) = (folder.path(), Path::new("/no/such/namespace"));
    let attachment = chain(folder);
    fs::write(folder.join("second.fails"), "").unwrap();
    attachment.add(folder, namespace, in_time()).unwrap_err();

    // The first plugin has given an address, so its DEL must work.
    fs::write(folder.join("first.fails"), "").unwrap();
    let error = Attachment::delete(folder, namespace).unwrap_err().to_string();
    assert_eq!(error, r#"the CNI plugin "first" failed: not now"#);
    fs::remove_file(folder.join("first.fails")).unwrap();
    Attachment::delete(folder, namespace).unwrap();
    assert!(!folder.join(Attachment::FILE).exists());
}
