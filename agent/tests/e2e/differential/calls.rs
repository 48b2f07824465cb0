//! A CSI driver's ledger, as lines that are the same in every run.

use std::collections::BTreeMap;

use crate::support::CsiCall;

/// Each volume's calls. Those of different volumes come in any order, and a call is retried any
/// number of times, so a repeat is left out.
#[derive(Default)]
pub(super) struct Calls(BTreeMap<String, Vec<CsiCall>>);

impl Calls {
    pub(super) fn fold(ledger: Vec<CsiCall>) -> Self {
        let mut volumes = BTreeMap::<_, Vec<_>>::new();
        for call in ledger {
            volumes.entry(call.volume.clone()).or_default().push(call);
        }
        volumes.values_mut().for_each(Vec::dedup);
        Self(volumes)
    }

    pub(super) fn lines_since(&self, earlier: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        for (volume, calls) in &self.0 {
            for call in calls.iter().skip(earlier.0.get(volume).map_or(0, Vec::len)) {
                lines.push(format!("{} {volume}: {}", call.name, call.outcome));
                lines.extend(call.arguments.iter().map(|argument| format!("  {argument}")));
            }
        }
        lines
    }
}

#[test]
fn retries_are_folded_and_a_call_is_shown_once() {
    let ledger = |calls: &[&str]| {
        let call = |words: &&str| {
            let [name, volume, outcome] = [0, 1, 2].map(|at| words[at..=at].to_owned());
            CsiCall { name, volume, outcome, arguments: Vec::new() }
        };
        Calls::fold(calls.iter().map(call).collect())
    };
    let (earlier, later) = (ledger(&["Sb-"]), ledger(&["Sb-", "Sa+", "Sb-", "Sb+", "Ub+", "Sb+"]));
    assert_eq!(later.lines_since(&earlier), ["S a: +", "S b: +", "U b: +", "S b: +"]);
}
