//! Hides what differs from run to run: IDs, addresses, times and the machine's size.

use std::ops::RangeInclusive;

/// After `marker`, a run of `alphabet` whose length is within `length` becomes `mask`.
struct Rule {
    marker: &'static str,
    alphabet: &'static str,
    length: RangeInclusive<usize>,
    mask: &'static str,
}

const DIGITS: &str = "0123456789";
const HEX: &str = "0123456789abcdef";
const RULES: &[Rule] = &[
    Rule { marker: "", alphabet: HEX, length: 64..=64, mask: "<id>" },
    Rule { marker: "", alphabet: "0123456789abcdef-", length: 36..=36, mask: "<uid>" },
    Rule { marker: "/pod", alphabet: "0123456789abcdef-", length: 36..=36, mask: "<uid>" },
    Rule { marker: "", alphabet: "0123456789-:.TZ", length: 20..=30, mask: "<time>" },
    Rule { marker: "10.201.", alphabet: "0123456789.", length: 3..=7, mask: "x.x" },
    Rule { marker: "10.203.0.", alphabet: DIGITS, length: 1..=3, mask: "x" },
    Rule { marker: "fd00:10:203::", alphabet: HEX, length: 1..=4, mask: "x" },
    Rule { marker: "back-off ", alphabet: "0123456789ms", length: 3..=5, mask: "<delay>" },
    Rule { marker: "used: ", alphabet: DIGITS, length: 1..=20, mask: "<n>" },
    Rule { marker: "capacity: ", alphabet: DIGITS, length: 1..=20, mask: "<n>" },
    Rule {
        marker: "kube-api-access-",
        alphabet: "0123456789abcdefghijklmnopqrstuvwxyz",
        length: 5..=5,
        mask: "<suffix>",
    },
];

pub(super) fn mask(text: &str) -> String {
    RULES.iter().fold(text.to_owned(), |text, rule| rule.apply(&text))
}

impl Rule {
    fn apply(&self, mut rest: &str) -> String {
        let mut masked = String::new();
        while let Some(start) = rest.find(self.marker).filter(|_| !rest.is_empty()) {
            let (before, after) = rest.split_at(start + self.marker.len());
            let mut end = after.find(|c| !self.alphabet.contains(c)).unwrap_or(after.len());
            masked += before;
            if self.length.contains(&end) {
                masked += self.mask;
            } else {
                end = end.max(after.chars().next().map_or(0, char::len_utf8));
                masked += &after[..end];
            }
            rest = &after[end..];
        }
        masked + rest
    }
}

#[test]
fn only_what_varies_is_masked() {
    let varying = "back-off 1m20s pod=a(0b5e3c1e-7d1f-4a52-9d59-2f0c8e1d7a11) at 10.201.0.17";
    assert_eq!(mask(varying), "back-off <delay> pod=a(<uid>) at 10.201.x.x");
    assert_eq!(mask("2026-01-02T03:04:05.678Z é"), "<time> é");
    assert_eq!(mask("/pod0b5e3c1e-7310-4252-9159-270181137a11"), "/pod<uid>");
    let steady = "exit 137, memory 67108864 on 10.200.0.1, CapEff: 00000000a80425fb, used: ";
    assert_eq!(mask(steady), steady);
}
