//! A message as a line of JSON.

use std::collections::BTreeMap;

use pod_source::{PodUpdate, Shape};
use podwright_core::text::printable_json;
use resource_watch::Owner;

pub(super) fn line<P: Shape>(
    update: &PodUpdate<P>,
    owners: Option<&[Vec<Owner>]>,
    out: &mut String,
) {
    let start = out.len();
    update.write_json(out);
    if let Some(owners) = owners {
        let mut by_uid = BTreeMap::new();
        by_uid.extend(update.pods.iter().map(|pod| pod.uid()).zip(owners));
        out.pop();
        out.extend([
            r#","owners":"#,
            &serde_json::to_string(&by_uid).expect("owners are JSON"),
            "}",
        ]);
    }
    // Nearly every line is ASCII, which these two look through many bytes at a time.
    if !out[start..].is_ascii() || out[start..].contains('\u{7f}') {
        let line = out.split_off(start);
        *out += &printable_json(&line);
    }
    out.push('\n');
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use pod_source::{Op, Source};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_line_has_its_owners_and_nothing_that_steers_a_terminal() {
        for message in ["plain", "\u{7f}", "\u{1b}[2J\u{9b}\u{202e}\n"] {
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": "1"}, "status": {"message": message}});
            let pods = [serde_json::from_value::<Pod>(pod.clone()).unwrap()];
            let mut out = String::from("earlier\n");
            line(&PodUpdate::new(Op::Add, Source::Api, pods), Some(&[Vec::new()]), &mut out);
            let line = out.strip_prefix("earlier\n").unwrap().strip_suffix('\n').unwrap();
            assert!(line.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{line}");
            let expected =
                json!({"op": "ADD", "source": "api", "pods": [pod], "owners": {"1": []}});
            assert_eq!(line.parse::<Value>().unwrap(), expected);
        }
    }
}
