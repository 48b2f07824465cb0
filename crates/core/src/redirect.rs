//! Where a `Location` header leads.
//!
//! The `url` crate follows the browsers' standard, and would change what a user asks for: it
//! resolves `..` and `%2e%2e` in the first path too, and reads `\` as `/`. The kubelet does neither.

/// Whether a reference begins with a scheme.
pub fn is_absolute(reference: &str) -> bool {
    reference.split(['/', '?', '#']).next().is_some_and(|first| first.contains(':'))
}

/// The URL that `reference` means in an answer from `scheme://authority/path`. The path is given
/// with its first slash, and its query does not count. Nothing is escaped or checked.
pub fn resolve(scheme: &str, authority: &str, path: &str, reference: &str) -> String {
    if is_absolute(reference) {
        return reference.to_owned();
    }
    if reference.starts_with("//") {
        return format!("{scheme}:{reference}");
    }
    let (base, (path, query)) = (split_query(path).0, split_query(reference));
    let path = match path {
        "" => base.to_owned(),
        _ if path.starts_with('/') => without_dots(path),
        _ => without_dots(&format!("{}/{path}", base.rsplit_once('/').unwrap_or_default().0)),
    };
    format!("{scheme}://{authority}{path}{query}")
}

fn split_query(reference: &str) -> (&str, &str) {
    reference.split_at(reference.find(['?', '#']).unwrap_or(reference.len()))
}

fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("/{}", kept.join("/"))
}
