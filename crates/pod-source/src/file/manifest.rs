//! From the bytes of one file to its static pods.

use std::{cell::LazyCell, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    pod::PodExt,
    text::{self, Invisible},
};
use serde_json::{Value, json};

use super::{
    defaults,
    fields::{self, join},
    identity,
    problem::FieldError,
    validate,
    yaml::{self, Lines},
};
use crate::{Source, decode};

const MAX_PODS: usize = 256;
const MAX_WARNINGS: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Manifest {
    pub(super) pods: Vec<Arc<Pod>>,
    pub(super) warnings: Vec<FieldError>,
}

/// All of the file's pods, or none: a part of a file may be a part of what was meant.
pub(super) fn parse(bytes: &[u8], node: &str, source: Source) -> Result<Manifest, FieldError> {
    let text = text::decode(bytes).or_else(tolerate_in_comments)?;
    // Joining files with `cat` leaves their byte-order marks at the start of a line.
    let text = text.replace("\n\u{FEFF}", "\n");
    let blame = |complaint: &dyn Fn(&str) -> Vec<FieldError>| {
        let found = Invisible::to_blame(&text, complaint)?;
        Some(FieldError { line: Some(found.line), ..FieldError::new("", found.to_string()) })
    };
    let rejection = |text: &str| Vec::from_iter(pods(text, node, source).err());
    let mut manifest =
        pods(&text, node, source).map_err(|problem| blame(&rejection).unwrap_or(problem))?;
    if !manifest.warnings.is_empty() {
        let all = |text: &str| {
            pods(text, node, source).map_or_else(|problem| vec![problem], |it| it.warnings)
        };
        manifest.warnings.extend(blame(&all));
    }
    Ok(manifest)
}

fn pods(text: &str, node: &str, source: Source) -> Result<Manifest, FieldError> {
    let lines = LazyCell::new(|| Lines::of(text));
    let mut manifest = Manifest::default();
    let documents = yaml::documents(text)?;
    // A URL has no other way to say that there are no pods. A file can be deleted.
    let may_be_empty = source == Source::Http && documents.iter().any(is_list);
    for (index, document) in documents.into_iter().enumerate() {
        for (path, object) in objects(document) {
            let locate = |problem: FieldError| {
                let field = join(&path, &problem.field);
                FieldError { line: lines.find(index, &field), field, ..problem }
            };
            let mut warnings = Vec::new();
            let pod = static_pod(object, node, source, &mut warnings).map_err(|mut problem| {
                if let Some(unknown) = warnings.first() {
                    problem.message += &format!(" (is {} misspelt?)", unknown.field);
                }
                locate(problem)
            })?;
            if manifest.pods.iter().any(|other| full_name(other) == full_name(&pod)) {
                return Err(locate(FieldError::new(
                    "metadata.name",
                    "an earlier pod has this name",
                )));
            }
            if manifest.pods.len() == MAX_PODS {
                return Err(FieldError::new("", format!("has more than {MAX_PODS} pods")));
            }
            manifest.pods.push(Arc::new(pod));
            let room = MAX_WARNINGS - manifest.warnings.len();
            manifest.warnings.extend(warnings.into_iter().take(room).map(locate));
        }
    }
    if manifest.pods.is_empty() && !may_be_empty {
        return Err(FieldError::new("", "describes no pod"));
    }
    Ok(manifest)
}

/// `namespace/name`.
pub(super) fn full_name(pod: &Pod) -> String {
    [pod.namespace(), pod.name()].join("/")
}

fn tolerate_in_comments(error: text::NotUnicode) -> Result<String, FieldError> {
    let mut problem = FieldError::new("", error.to_string());
    let text = error.into_lossy();
    let is_damaged = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
    if yaml::documents(&text).is_ok_and(|all| !is_damaged(&Value::from(all).to_string())) {
        return Ok(text);
    }
    problem.line =
        text.lines().zip(1..).find_map(|(line, number)| is_damaged(line).then_some(number));
    Err(problem)
}

/// Go writes a list without items as `items: null`.
fn is_list(document: &Value) -> bool {
    (document["kind"] == "PodList" || document["kind"] == "List")
        && document.get("items").is_some_and(|items| items.is_array() || items.is_null())
}

/// The document or, if it is a list, its items, each with its path.
fn objects(mut document: Value) -> Vec<(String, Value)> {
    if !is_list(&document) {
        return vec![(String::new(), document)];
    }
    if document["items"].is_null() {
        return Vec::new();
    }
    let is_pod_list = document["kind"] == "PodList";
    let mut items = Vec::new();
    fields::each(&mut document, "items", &mut |path, item| {
        if is_pod_list {
            fields::fill(item, "apiVersion", "v1");
            fields::fill(item, "kind", "Pod");
        }
        items.push((path.to_owned(), item.take()));
    });
    items
}

fn static_pod(
    mut object: Value,
    node: &str,
    source: Source,
    warnings: &mut Vec<FieldError>,
) -> Result<Pod, FieldError> {
    for (field, wanted) in [("kind", "Pod"), ("apiVersion", "v1")] {
        if object[field] != wanted {
            return Err(FieldError::new(field, format!("must be {wanted}")));
        }
    }
    fields::each(&mut object, "metadata.labels|annotations.*", &mut |_, value| {
        if value.is_null() {
            *value = "".into();
        }
    });
    fields::prune(&mut object, &|_, value| value.is_null());
    // Only if need be, so that no UID depends on it.
    if typed(&object, &mut drop).is_err() {
        fields::drop_zero_fractions(&mut object);
    }
    typed(&object, &mut |field| {
        if warnings.len() < MAX_WARNINGS {
            warnings.push(FieldError::new(field, "is not a known field, and is ignored"));
        }
    })?;

    let mut pod = what_the_author_decides(object);
    defaults::apply(&mut pod);
    validate::check(&mut pod, node)?;
    let mut typed = typed(&pod, &mut drop)?;
    identity::bind(&mut typed, identity::uid(pod, node, source), node, source);
    decode::shrink(&mut typed);
    Ok(typed)
}

/// Leaves out what `kubectl get -o yaml` adds, and what the node sets.
fn what_the_author_decides(mut object: Value) -> Value {
    let mut pod = json!({"metadata": object["metadata"].take(), "spec": object["spec"].take()});
    let mut keep = |object: &str, is_kept: &dyn Fn(&str) -> bool| {
        let fields = pod.pointer_mut(object).and_then(Value::as_object_mut);
        fields.into_iter().for_each(|fields| fields.retain(|name, _| is_kept(name)));
    };
    keep("/metadata", &|name| ["name", "namespace", "labels", "annotations"].contains(&name));
    keep("/metadata/annotations", &|name| !name.starts_with("kubernetes.io/config."));
    keep("/spec", &|name| name != "nodeName");
    pod
}

/// Goes through text, to share the one large decoder of pods. Each value has a line of its own
/// there, so the line of an error tells its field.
fn typed(pod: &Value, unknown: &mut dyn FnMut(String)) -> Result<Pod, FieldError> {
    decode::pod(&format!("{pod:#}"), unknown).map_err(|error| {
        let field = fields::on_line(pod, &mut error.line()).unwrap_or_default();
        // What comes before "expected" quotes the value, which may be a password.
        let message = error.to_string();
        let expected = message.rsplit_once(", expected ").and_then(|it| it.1.split(" at ").next());
        let message = match expected {
            Some("a string") => "must be text; put it in quotes".into(),
            Some("a sequence") => "must be a list".into(),
            Some("a boolean") => "must be true or false".into(),
            Some("i32" | "i64") => "must be a whole number, without quotes".into(),
            Some(name) if name.starts_with(char::is_uppercase) => format!("is not a valid {name}"),
            Some(expected) => format!("must be {expected}"),
            None => "is not valid".into(),
        };
        FieldError::new(field.trim_start_matches('.'), message)
    })
}
