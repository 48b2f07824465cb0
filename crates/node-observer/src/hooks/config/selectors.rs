//! Reading a binding's selectors.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use kube::core::{Expression, Selector};
use serde_json::{Value, json};

use crate::{
    BoxError, FieldError,
    hooks::{
        fields::Fields,
        select::{FieldTest, Selection, pod_field},
    },
};

/// Except for pods, each name in each namespace takes one.
const MAX_WATCHES: usize = 100;

pub(super) fn read(binding: &mut Fields, of_pods: bool) -> Result<Selection, FieldError> {
    let mut selection = Selection {
        names: names(binding)?,
        labels: labels(binding)?.unwrap_or_default(),
        ..Selection::default()
    };
    if let Some(mut selector) = binding.map("fieldSelector")? {
        for test in selector.maps("matchExpressions")? {
            selection.fields.push(field_test(test, of_pods)?);
        }
        selector.finish()?;
    }
    if let Some(mut namespace) = binding.map("namespace")? {
        selection.namespaces = names(&mut namespace)?;
        selection.namespace_labels = labels(&mut namespace)?;
        if selection.namespace_labels.is_some() && !selection.namespaces.is_empty() {
            let path = namespace.path_of("nameSelector");
            tracing::warn!("{path} has no effect beside a labelSelector, as in shell-operator");
            selection.namespaces.clear();
        }
        namespace.finish()?;
    }
    if !of_pods && selection.names.len().max(1) * selection.namespaces.len().max(1) > MAX_WATCHES {
        let problem = format!("with its namespaces, it would need over {MAX_WATCHES} watches");
        return Err(binding.error("nameSelector", problem));
    }
    Ok(selection)
}

fn names(parent: &mut Fields) -> Result<Vec<String>, FieldError> {
    let selector = match parent.take("nameSelector")? {
        None => return Ok(Vec::new()),
        // shell-operator's manual shows this form too.
        Some(Value::Array(names)) => json!({"matchNames": names}),
        Some(selector) => selector,
    };
    let mut selector = Fields::new(parent.path_of("nameSelector"), selector)?;
    let names: BTreeSet<String> =
        selector.require::<Vec<String>>("matchNames")?.into_iter().collect();
    if names.contains("") {
        return Err(selector.error("matchNames", "a name is empty"));
    }
    selector.finish()?;
    Ok(names.into_iter().collect())
}

fn labels(parent: &mut Fields) -> Result<Option<Selector>, FieldError> {
    let Some(mut selector) = parent.map("labelSelector")? else { return Ok(None) };
    let mut tests = Vec::new();
    let equal: Option<BTreeMap<String, String>> = selector.take("matchLabels")?;
    for (key, value) in equal.into_iter().flatten() {
        check_label(&key, [&value]).map_err(|problem| selector.error("matchLabels", problem))?;
        tests.push(Expression::Equal(key, value));
    }
    for mut test in selector.maps("matchExpressions")? {
        let key: String = test.require("key")?;
        let values: Vec<String> = test.take("values")?.unwrap_or_default();
        check_label(&key, &values).map_err(|problem| test.error("key", problem))?;
        tests.push(match (test.require::<String>("operator")?.as_str(), values.is_empty()) {
            ("In", false) => Expression::In(key, values.into_iter().collect()),
            ("NotIn", false) => Expression::NotIn(key, values.into_iter().collect()),
            ("Exists", true) => Expression::Exists(key),
            ("DoesNotExist", true) => Expression::DoesNotExist(key),
            _ => {
                let problem =
                    "it must be In or NotIn with values, or Exists or DoesNotExist without";
                return Err(test.error("operator", problem));
            }
        });
        test.finish()?;
    }
    selector.finish()?;
    Ok(Some(tests.into_iter().collect()))
}

/// Other text matches no label, and would change the meaning of the selector that the server gets.
fn check_label<'a>(
    key: &str,
    values: impl IntoIterator<Item = &'a String>,
) -> Result<(), BoxError> {
    let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !key.splitn(2, '/').all(|part| !part.is_empty() && is_word(part)) {
        return Err(format!("{key:?} cannot be the key of a label").into());
    }
    match values.into_iter().find(|value| !is_word(value)) {
        Some(value) => Err(format!("{value:?} cannot be the value of the label {key}").into()),
        None => Ok(()),
    }
}

fn field_test(mut test: Fields, of_pods: bool) -> Result<FieldTest, FieldError> {
    let field: String = test.require("field")?;
    let is_path = !field.is_empty() && !field.contains([',', '=', '!', '\\', ' ']);
    if !is_path || (of_pods && pod_field(&Pod::default(), &field).is_none()) {
        return Err(test.error("field", format!("Kubernetes cannot select by {field:?}")));
    }
    let equals = match test.require::<String>("operator")?.as_str() {
        "Equals" | "=" | "==" => true,
        "NotEquals" | "!=" => false,
        _ => return Err(test.error("operator", "it must be Equals, =, ==, NotEquals or !=")),
    };
    let value = test.require("value")?;
    test.finish()?;
    Ok(FieldTest { field, equals, value })
}
