use clap::Args;

use super::*;

#[test]
fn every_flag_may_be_empty() {
    let command = Flags::augment_args(clap::Command::new("run"));
    let with_values = command.get_arguments().filter(|it| it.get_action().takes_values());
    let all = Vec::from_iter(with_values.map(|it| format!("--{}=", it.get_long().unwrap())));
    assert!(all.len() > 100);
    let file = "maxPods: 7\naddress: 127.0.0.1\nfailSwapOn: false\nruntimeRequestTimeout: 9s";
    let args = format!("--bootstrap-kubeconfig=b {}", all.join(" "));
    let settings = load_on(&MachineInfo { swaps: true, ..machine() }, file, &args).unwrap();
    assert_eq!(settings.warnings, [""; 0]);
    assert_eq!(settings.credentials.bootstrap_kubeconfig, None);
    assert_eq!(
        (settings.pods.allocatable().pods, settings.runtime.request_timeout),
        (7, 9 * SECOND)
    );
    assert!(settings.server.listen.ip().is_loopback());
}

#[test]
fn quotes_and_unseen_characters_are_named_as_the_cause() {
    for (file, expected) in [
        ("maxPods: \"250\"", "take away the quotes"),
        ("failSwapOn: 'false'", "take away the quotes"),
        ("featureGates: {ExecProbeTimeout: 'false'}", "take away the quotes"),
        ("cgroupDriver: 'systemd\u{A0}'", r"systemd\u{a0}"),
    ] {
        let problems = load(file, "").err().unwrap();
        assert!(problems[0].contains(expected), "{problems:?}");
    }
    for (file, expected) in [
        ("maxPods:\u{A0}250", "line 3, column 9 has a no-break space"),
        ("evictionHard:\n\u{A0}\u{A0}pid.available: 1", "line 4, column 1 has a no-break space"),
        ("\u{200B}maxPods: 1", "U+200B"),
    ] {
        let error = file::parse(format!("{HEADER}{file}").as_bytes()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(good("maxPods: 1 # at\u{A0}most", "").pods.allocatable().pods, 1);
}
