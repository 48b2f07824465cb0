//! Reaching the fields of a pod while it is still JSON.

use serde_json::Value;

/// Calls `act` with the path and value of all that `pattern` selects.
///
/// A pattern is names joined by dots. `a|b` is either name and `*` is any. `CONTAINER` and `PROBE`
/// stand for all kinds of those. A list stands for each of its items.
pub(super) fn each(pod: &mut Value, pattern: &str, act: &mut dyn FnMut(&str, &mut Value)) {
    descend(pod, pattern, "", act);
}

fn descend(value: &mut Value, pattern: &str, path: &str, act: &mut dyn FnMut(&str, &mut Value)) {
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                descend(item, pattern, &format!("{path}[{index}]"), act);
            }
        }
        _ if pattern.is_empty() => act(path, value),
        Value::Object(fields) => {
            let (names, rest) = pattern.split_once('.').unwrap_or((pattern, ""));
            let names = match names {
                "CONTAINER" => "initContainers|containers",
                "PROBE" => "livenessProbe|readinessProbe|startupProbe",
                names => names,
            };
            for (name, field) in fields {
                if names == "*" || names.split('|').any(|wanted| wanted == name) {
                    descend(field, rest, &join(path, name), act);
                }
            }
        }
        _ => {}
    }
}

pub(super) fn join(path: &str, name: &str) -> String {
    if path.is_empty() || name.is_empty() { [path, name].concat() } else { [path, name].join(".") }
}

/// Sets a field of an object, unless it has a value.
pub(super) fn fill(object: &mut Value, name: &str, value: impl Into<Value>) {
    if let Value::Object(fields) = object
        && fields.get(name).is_none_or(|present| present == "")
    {
        fields.insert(name.into(), value.into());
    }
}

/// Removes the fields for which `is_unset(name, value)` holds, the innermost first.
pub(super) fn prune(value: &mut Value, is_unset: &dyn Fn(&str, &Value) -> bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| prune(item, is_unset)),
        Value::Object(fields) => fields.retain(|name, field| {
            prune(field, is_unset);
            !is_unset(name, field)
        }),
        _ => {}
    }
}

/// Makes `80` of `80.0`, as kubectl does.
pub(super) fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        Value::Number(number) => {
            let whole = number.to_string().strip_suffix(".0").and_then(|it| it.parse::<i64>().ok());
            whole.into_iter().for_each(|whole| *number = whole.into());
        }
        _ => {}
    }
}

/// A quantity, which may have been written as a number, in thousandths.
pub(super) fn millis(quantity: &Value) -> Option<i64> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), String::from);
    podwright_core::quantity::millis(&text).ok()
}

pub(super) const QUANTITIES: [&str; 4] = [
    "spec.CONTAINER.resources.limits|requests.*",
    "spec.resources.limits|requests.*",
    "spec.overhead.*",
    "spec.volumes.emptyDir.sizeLimit",
];

/// The path of what is on a line of `value`'s pretty-printed JSON. `line` counts down from there.
pub(super) fn on_line(value: &Value, line: &mut usize) -> Option<String> {
    let is_here = |line: &mut usize| {
        *line = line.saturating_sub(1);
        (*line == 0).then(String::new)
    };
    is_here(line).or_else(|| match value {
        Value::Array(items) if !items.is_empty() => (items.iter().enumerate())
            .find_map(|(index, item)| Some(format!("[{index}]{}", on_line(item, line)?)))
            .or_else(|| is_here(line)),
        Value::Object(fields) if !fields.is_empty() => (fields.iter())
            .find_map(|(name, field)| Some(format!(".{name}{}", on_line(field, line)?)))
            .or_else(|| is_here(line)),
        _ => None,
    })
}
