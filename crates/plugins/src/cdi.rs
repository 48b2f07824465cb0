//! The names of the Container Device Interface.

/// `VENDOR/CLASS=NAME`.
pub(crate) fn is_cdi_name(name: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    };
    let parts =
        name.split_once('/').and_then(|(vendor, rest)| Some((vendor, rest.split_once('=')?)));
    parts.is_some_and(|(vendor, (class, name))| [vendor, class, name].into_iter().all(is_word))
}
