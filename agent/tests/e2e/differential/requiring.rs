//! A test of its own for each scenario with `requires`. libtest cannot skip a test that has begun,
//! so `scripts/e2e` leaves these ignored on a machine that does not meet the requirement.

use super::{
    compare,
    corpus::{self, Entry},
};

macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {
        const TESTS: &[&str] = &[$(stringify!($name)),*];
        $(
            #[tokio::test]
            #[ignore = "needs a cluster, and a machine that meets the scenario's `requires`"]
            async fn $name() {
                let mut entries = corpus::all();
                entries.retain(|entry| test_of(entry).is_some_and(|it| it == stringify!($name)));
                compare(entries).await;
            }
        )*
    };
}

scenarios![
    raw_block,
    image_volume,
    stop_signal,
    user_namespace,
    apparmor_on_a_node_without_it,
    selinux_options_on_a_node_without_it
];

fn test_of(entry: &Entry) -> Option<String> {
    let (_topic, name) = entry.name.split_once('/')?;
    entry.scenario.requires.is_some().then(|| name.replace('-', "_"))
}

/// Those without a test of their own, or all that were picked with `SCENARIOS`.
pub(super) fn others(mut selected: Vec<Entry>) -> Vec<Entry> {
    if std::env::var("SCENARIOS").unwrap_or_default().is_empty() {
        selected.retain(|entry| entry.scenario.requires.is_none());
    }
    selected
}

#[test]
fn each_scenario_with_a_requirement_has_its_test() {
    assert_eq!(Vec::from_iter(corpus::all().iter().filter_map(test_of)), TESTS);
}
