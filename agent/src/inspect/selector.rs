//! Label selectors, as `kubectl -l` takes them.

use anyhow::{Context, Result, bail, ensure};
use kube::core::{Expression, Selector};
use podwright_core::names::{is_label_value, is_qualified_name};

pub(super) fn parse(text: &str) -> Result<Selector> {
    if text.trim().is_empty() {
        return Ok(Selector::default());
    }
    let mut is_in_set = false;
    let ends_term = |c| {
        is_in_set = c == '(' || is_in_set && c != ')';
        c == ',' && !is_in_set
    };
    text.split(ends_term).map(|term| expression(term.trim())).collect()
}

fn expression(term: &str) -> Result<Expression> {
    let key = |text: &str| {
        ensure!(is_qualified_name(text.trim()), "{:?} is not the key of a label", text.trim());
        Ok(text.trim().to_owned())
    };
    let value = |text: &str| {
        ensure!(is_label_value(text.trim()), "{:?} is not the value of a label", text.trim());
        Ok(text.trim().to_owned())
    };
    Ok(if let Some((head, set)) = term.split_once('(') {
        let set = set.strip_suffix(')').context("a set must end with `)`")?;
        let values = set.split(',').map(value).collect::<Result<_>>()?;
        match head.trim().rsplit_once(char::is_whitespace) {
            Some((name, "in")) => Expression::In(key(name)?, values),
            Some((name, "notin")) => Expression::NotIn(key(name)?, values),
            _ => bail!("a set must follow `KEY in` or `KEY notin`"),
        }
    } else if let Some((name, text)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, value(text)?)
    } else if let Some((name, text)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(key(name)?, value(text)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_and_nothing_else() {
        let selector = parse("a=1, b == 2,c!=,x.io/d in (1, 2),e notin(3), f,! g").unwrap();
        assert_eq!(selector.to_string(), "a=1,b=2,c!=,x.io/d in (1,2),e notin (3),f,!g");
        assert!(parse(" ").unwrap().selects_all());
        for text in ["a,", "=1", "a=1=2", "a in (1", "a is (1)", "in (1)", "a in (1) b", "a>1"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
