//! `jqFilter`: jaq, made to agree with jq.

mod budget;
mod error;
mod json;
mod natives;
mod rewrite;
#[cfg(test)]
mod tests;

use std::{sync::Arc, thread};

use jaq_core::{
    Compiler, Ctx, Vars,
    load::{self, Arena, File, Loader, parse::Def},
};
use jaq_json::Val;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use self::budget::{Budget, Metered};
pub(super) use self::error::FilterError;
use super::object::Object;

/// A filter sees its object and nothing else, and cannot end the process or write to its log.
const WITHHELD: [&str; 7] =
    ["env", "halt", "halt_error", "debug", "debug_empty", "stderr", "stderr_empty"];
const MAX_PROGRAM_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Filter(Arc<jaq_core::Filter<Metered>>);

impl Filter {
    /// Blocks, for milliseconds.
    pub(super) fn compile(code: &str) -> Result<Self, FilterError> {
        if code.len() > MAX_PROGRAM_BYTES {
            return Err(FilterError::TooLong(MAX_PROGRAM_BYTES));
        }
        thread::scope(|scope| {
            let compiling = deep_thread().spawn_scoped(scope, || compile(code));
            let compiling = compiling.map_err(FilterError::Thread)?;
            compiling.join().unwrap_or(Err(FilterError::Panic))
        })
    }

    /// The filter's one output; `null` for none, and an array for several.
    ///
    /// It runs on a thread of its own, so a slow filter delays only its caller.
    pub(super) async fn apply(&self, object: &Object) -> Result<Box<RawValue>, FilterError> {
        let (filter, object) = (self.clone(), object.clone());
        let (done, outcome) = oneshot::channel();
        deep_thread()
            .spawn(move || drop(done.send(budget::catch(|| filter.evaluate(&object)))))
            .map_err(FilterError::Thread)?;
        outcome.await.unwrap_or(Err(FilterError::Panic))
    }

    fn evaluate(&self, object: &Object) -> Result<Box<RawValue>, FilterError> {
        let input = serde_json::to_vec(object).and_then(|json| serde_json::from_slice(&json));
        let input: Val = input.map_err(|error| FilterError::Jaq(error.to_string()))?;
        let budget = Budget::new();
        let context = Ctx::<Metered>::new(budget.meter(&self.0.lut), Vars::new([]));
        let outputs = self.0.id.run((context, input)).map(|output| {
            output.map_err(|exception| match exception.get_err() {
                Ok(error) => without_values(&error.to_string()),
                Err(_) => "it stopped early".into(),
            })
        });
        let mut outputs = outputs.collect::<Result<Vec<Val>, _>>().map_err(FilterError::Jaq)?;
        let result = match outputs.len() {
            0 | 1 => outputs.pop().unwrap_or_default(),
            _ => outputs.into_iter().collect(),
        };
        RawValue::from_string(json::write(&result, true)?).map_err(FilterError::NotJson)
    }
}

fn deep_thread() -> thread::Builder {
    thread::Builder::new().name("jq".into()).stack_size(budget::THREAD_STACK_BYTES)
}

fn compile(code: &str) -> Result<Filter, FilterError> {
    let arena = Arena::default();
    let Some(mut body) = load::parse(code, |parser| parser.term()) else {
        // Only the loader says what is wrong.
        let errors = Loader::new([]).load(&arena, File { code, path: () }).err();
        return Err(describe(errors.unwrap_or_default()));
    };
    rewrite::rewrite(&mut body);
    let ours = |text| load::parse(text, |parser| parser.defs()).expect("the prelude parses");
    let definitions = ours(budget::GUARDED)
        .into_iter()
        .chain(jaq_core::defs())
        .chain(jaq_std::defs())
        .chain(jaq_json::defs())
        .chain(ours(include_str!("prelude.jq")))
        .filter(|definition| !WITHHELD.contains(&definition.name));
    let mut definitions: Vec<Def<&str>> = definitions.collect();
    definitions.push(Def { name: "_main", args: Vec::new(), body });
    // Of two with one name, the first is called.
    let natives = natives::all()
        .chain(jaq_core::funs::<Metered>())
        .chain(jaq_std::funs())
        .chain(jaq_json::funs())
        .filter(|(name, ..)| !WITHHELD.contains(name))
        .map(|(name, args, run)| (if name == "range" { "_range" } else { name }, args, run));

    let modules = Loader::new(definitions).load(&arena, File { code: "_main", path: () });
    let modules = modules.map_err(describe)?;
    let compiled = Compiler::default().with_funs(natives).compile(modules).map_err(|files| {
        let undefined = files.iter().flat_map(|(_, errors)| errors);
        let undefined =
            undefined.map(|(name, what)| format!("there is no {} {name}", what.as_str()));
        FilterError::Jaq(undefined.collect::<Vec<_>>().join("; "))
    })?;
    Ok(Filter(Arc::new(compiled)))
}

fn describe(errors: load::Errors<&str, ()>) -> FilterError {
    let first = errors.first().and_then(|(_, error)| match error {
        load::Error::Io(_) => None,
        load::Error::Lex(errors) => errors.first().map(|(what, at)| (what.as_str(), *at)),
        load::Error::Parse(errors) => errors.first().map(|(what, at)| (what.as_str(), *at)),
    });
    FilterError::Jaq(match first {
        None => "import and include are not supported".into(),
        Some((expected, "")) => format!("expected {expected} at its end"),
        Some((expected, at)) => format!("expected {expected} at `{at:.20}`"),
    })
}

/// jaq quotes the values that it failed on, and those may be a Secret's.
fn without_values(mut message: &str) -> String {
    // An error that a builtin or the filter raises is one string, with any values inside it.
    if let Some(text) = message.strip_prefix('"') {
        let known = ["a value has the wrong type", "division by zero"];
        let known =
            natives::MESSAGES.into_iter().chain(known).find(|start| text.starts_with(start));
        return known.unwrap_or("it raised an error, whose text may quote the object").into();
    }
    let mut said = String::new();
    while let Some(start) = message.find(['"', '[', '{']) {
        let (before, value) = message.split_at(start);
        said += before;
        said += match value.as_bytes()[0] {
            b'"' => "a string",
            b'[' => "an array",
            _ => "an object",
        };
        let mut values = serde_json::Deserializer::from_str(value).into_iter::<IgnoredAny>();
        message = match values.next() {
            Some(Ok(_)) => &value[values.byte_offset()..],
            _ => "",
        };
    }
    said + message
}
