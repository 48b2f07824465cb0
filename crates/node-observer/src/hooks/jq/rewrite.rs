//! Where jaq gives jq's syntax another meaning, calls the definition of `prelude.jq` in its place.

use std::mem::take;

use jaq_core::{
    load::{
        lex::StrPart,
        parse::{self, BinaryOp},
    },
    ops::Math,
    path::{Opt, Part, Path},
};

type Term<'a> = parse::Term<&'a str>;

pub(super) fn rewrite(term: &mut Term<'_>) {
    children(term).into_iter().for_each(rewrite);
    match term {
        Term::BinOp(left, operator, right) => {
            let name = match operator {
                BinaryOp::Assign => "_assign",
                BinaryOp::Update => "_update",
                BinaryOp::UpdateAlt => "_default",
                BinaryOp::Math(math) => arithmetic(*math).0,
                BinaryOp::UpdateMath(math) => arithmetic(*math).1,
                _ => return,
            };
            *term = Term::Call(name, vec![take(left), take(right)]);
        }
        Term::Str(format, parts) if parts.iter().any(|it| matches!(it, StrPart::Term(_))) => {
            let format = format.or(Some("@text"));
            let parts = take(parts).into_iter().map(|part| Term::Str(format, vec![part]));
            *term = parts.reduce(|a, b| Term::Call("_add", vec![a, b])).unwrap_or_default();
        }
        Term::Obj(members) => {
            for (key, value) in members {
                if value.is_some() && !matches!(key, Term::Str(..)) {
                    wrap("_key", key);
                }
            }
        }
        Term::Fold("reduce", _, _, arguments) => {
            arguments.iter_mut().skip(1).for_each(|update| wrap("_last", update));
        }
        Term::Path(head, path) => *term = take(&mut path.0).into_iter().fold(take(head), step),
        _ => {}
    }
}

/// jaq takes any index on an object, and no slice of null.
fn step<'a>(container: Term<'a>, (part, optional): (Part<Term<'a>>, Opt)) -> Term<'a> {
    let index = match part {
        Part::Index(Term::Str(..)) | Part::Range(None, None) => {
            return Term::Path(container.into(), Path(vec![(part, optional)]));
        }
        Part::Index(index) => index,
        Part::Range(start, end) => {
            let bounds = [start, end].map(|it| it.unwrap_or(Term::Call("null", Vec::new())));
            Term::Call("_slice", bounds.into())
        }
    };
    let name = if matches!(optional, Opt::Optional) { "_try_at" } else { "_at" };
    Term::Call(name, vec![container, index])
}

/// The names for `+` and `+=`, and so on.
fn arithmetic(math: Math) -> (&'static str, &'static str) {
    match math {
        Math::Add => ("_add", "_add_to"),
        Math::Sub => ("_subtract", "_subtract_from"),
        Math::Mul => ("_multiply", "_multiply_by"),
        Math::Div => ("_divide", "_divide_by"),
        Math::Rem => ("_modulo", "_modulo_by"),
    }
}

fn wrap<'a>(name: &'a str, term: &mut Term<'a>) {
    *term = Term::Call(name, vec![take(term)]);
}

fn children<'t, 'a>(term: &'t mut Term<'a>) -> Vec<&'t mut Term<'a>> {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => Vec::new(),
        Term::Str(_, parts) => (parts.iter_mut())
            .filter_map(|part| if let StrPart::Term(term) = part { Some(term) } else { None })
            .collect(),
        Term::Arr(items) => items.as_deref_mut().into_iter().collect(),
        Term::Obj(members) => {
            members.iter_mut().flat_map(|(key, value)| [key].into_iter().chain(value)).collect()
        }
        Term::Neg(inner) | Term::Label(_, inner) => vec![inner],
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, source, _, arguments) => {
            arguments.iter_mut().chain([&mut **source]).collect()
        }
        Term::TryCatch(body, catch) => {
            catch.as_deref_mut().into_iter().chain([&mut **body]).collect()
        }
        Term::IfThenElse(branches, otherwise) => (branches.iter_mut())
            .flat_map(|(condition, then)| [condition, then])
            .chain(otherwise.as_deref_mut())
            .collect(),
        Term::Def(definitions, rest) => {
            definitions.iter_mut().map(|it| &mut it.body).chain([&mut **rest]).collect()
        }
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Path(head, path) => (path.0.iter_mut())
            .flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(start, end) => [start.as_mut(), end.as_mut()],
            })
            .flatten()
            .chain([&mut **head])
            .collect(),
    }
}
