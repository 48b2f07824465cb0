//! The sysctls that every pod gets.

use std::collections::BTreeMap;

use podwright_core::{names::dotted_sysctl, sysctl::Namespace};

use super::keys::{Keys, as_text};

/// GKE's flag is laid over the key.
pub(super) fn defaults(keys: &mut Keys) -> Vec<(String, String)> {
    let mut all = BTreeMap::new();
    for key in ["defaultPodSysctls", "--pod-sysctls"] {
        let mut of_key = BTreeMap::new();
        for (written, value) in keys.map(key).unwrap_or_default() {
            let name = dotted_sysctl(&written);
            if !is_name(&name) || Namespace::of(&name).is_none() {
                keys.problem(key, &format!("{written:?} is no sysctl of which a pod has its own"));
            } else if !(value.is_string() || value.is_number()) {
                keys.problem(key, &format!("the value of {name} is neither text nor a number"));
            } else if of_key.insert(name, as_text(&value)).is_some() {
                keys.problem(key, &format!("{written} is given twice, with dots and with slashes"));
            }
        }
        all.extend(of_key);
    }
    all.into_iter().collect()
}

/// The runtime makes a path of it.
fn is_name(name: &str) -> bool {
    let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-');
    name.split(['.', '/']).all(|part| !part.is_empty() && part.chars().all(is_plain))
}
