//! The names that Kubernetes allows.

/// A DNS label, as for a namespace or a container.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text)
}

/// A DNS subdomain, as for a node or a pod.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

/// A label's key: a name, after a DNS subdomain and a slash or not.
pub fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(it, name)| (Some(it), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// A label's value, which may be empty.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, "-_."))
}

/// Whether `name` can be one component of a path and no more.
///
/// A pod whose UID, namespace, name, container names or volume names fail this is refused before
/// any path is built from them.
pub fn is_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0'])
}

/// A sysctl's name with dots between its parts. Where slashes part them, a dot is a literal one.
pub fn dotted_sysctl(name: &str) -> String {
    match name.chars().find(|c| matches!(c, '.' | '/')) {
        Some('/') => Vec::from_iter(name.split('/').map(|part| part.replace('.', "/"))).join("."),
        _ => name.to_owned(),
    }
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, "-") && !text.contains(char::is_uppercase)
}

/// Letters and digits, with any of `inner` between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_name_has_its_own_rules() {
        let long = "a".repeat(64);
        let kinds = [is_dns_label, is_dns_subdomain, is_qualified_name, is_label_value];
        for (text, expected) in [
            ("web-0", [true, true, true, true]),
            ("a.b", [false, true, true, true]),
            ("A_b", [false, false, true, true]),
            ("example.com/Key", [false, false, true, false]),
            (&long, [false, true, false, false]),
            ("", [false, false, false, true]),
            ("-a", [false; 4]),
            ("Example.com/key", [false; 4]),
        ] {
            assert_eq!(kinds.map(|is_one| is_one(text)), expected, "{text}");
        }
    }
}
