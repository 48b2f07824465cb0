//! The builtins that cannot be mended in `prelude.jq`.

use jaq_core::{
    Cv, RunPtr,
    native::{self, Fun, bome, unary, v},
};
use jaq_json::{Error, Rc, Val, ValR};
use jaq_std::ValT;
use regex_bites::bytes::{Match, RegexBuilder};

use super::{budget::Metered, json};

const NOT_JSON: &str = "invalid or too deeply nested JSON";
const NOT_A_NUMBER: &str = "cannot parse as number";
const BAD_FLAG: &str = "invalid regex flag";
const BAD_REGEX: &str = "invalid regex";
/// Messages that quote no value.
pub(super) const MESSAGES: [&str; 4] = [NOT_JSON, NOT_A_NUMBER, BAD_FLAG, BAD_REGEX];

pub(super) fn all() -> impl Iterator<Item = Fun<Metered>> {
    let natives: [(_, _, RunPtr<Metered>); 6] = [
        ("tojson", 0, |cv| bome(json::write(&cv.1, false).map(Val::from).map_err(Error::str))),
        // jaq's own parser recurses without taking steps, so a text full of `[` would end us.
        ("fromjson", 0, |cv| {
            let parse = |text| serde_json::from_slice(text).map_err(|_| Error::str(NOT_JSON));
            bome(bytes(&cv.1).and_then(parse))
        }),
        ("_number", 0, |cv| bome(number(&cv.1))),
        ("_whole", 0, |(_, value)| {
            bome(Ok(value.as_f64().and_then(json::whole).map_or(value, Val::from)))
        }),
        // jaq would move the last key into the gap.
        ("_without", 1, |cv| {
            unary(cv, |mut value, key| {
                if let Val::Obj(members) = &mut value {
                    Rc::make_mut(members).shift_remove(&key);
                }
                Ok(value)
            })
        }),
        ("_matches", 2, |cv| bome(matches(cv))),
    ];
    natives.into_iter().map(|(name, arity, run)| native::run::<Metered>((name, v(arity), run)))
}

fn bytes(value: &Val) -> Result<&[u8], Error> {
    value.as_bytes().ok_or_else(|| Error::typ(value.clone(), "string"))
}

fn number(value: &Val) -> ValR {
    let text = String::from_utf8_lossy(bytes(value)?);
    let text = text.trim();
    let number =
        text.parse::<isize>().map(Val::from).or_else(|_| text.parse::<f64>().map(Val::from));
    number.map_err(|_| Error::str(NOT_A_NUMBER))
}

/// An array of what jq's `match` yields. jaq leaves out the groups that did not match.
fn matches((mut context, input): Cv<'_, Metered>) -> ValR {
    let (flags, pattern) = (context.pop_var(), context.pop_var());
    let (text, flags) = (bytes(&input)?, if flags == Val::Null { &[][..] } else { bytes(&flags)? });
    if !flags.iter().all(|flag| b"gimnpsx".contains(flag)) {
        return Err(Error::str(BAD_FLAG));
    }
    let regex = RegexBuilder::new(&String::from_utf8_lossy(bytes(&pattern)?))
        .case_insensitive(flags.contains(&b'i'))
        .dot_matches_new_line(flags.contains(&b'm') || flags.contains(&b'p'))
        .ignore_whitespace(flags.contains(&b'x'))
        .build()
        .map_err(|_| Error::str(BAD_REGEX))?;

    let characters = |bytes: &[u8]| bytes.iter().filter(|byte| **byte & 0xC0 != 0x80).count();
    // Counted from one match to the next, or a long text would take quadratic time.
    let (mut byte, mut character) = (0, 0);
    let all = regex.captures_iter(text).filter_map(|groups| {
        let whole = groups.get(0).filter(|it| !(it.is_empty() && flags.contains(&b'n')))?;
        (byte, character) = (whole.start(), character + characters(&text[byte..whole.start()]));
        let describe = |found: Option<Match<'_>>, last: (&str, Val)| {
            let offset = found.map(|it| character + characters(&text[byte..it.start()]));
            let fields = [
                ("offset", offset.map_or((-1_isize).into(), Val::from)),
                ("length", found.map_or(0, |it| characters(it.as_bytes())).into()),
                ("string", found.map_or(Val::Null, |it| input.as_sub_str(it.as_bytes()))),
                last,
            ];
            Val::obj(
                fields.into_iter().map(|(key, value)| (key.to_owned().into(), value)).collect(),
            )
        };
        let captures = groups.iter().zip(regex.capture_names()).skip(1).map(|(found, name)| {
            describe(found, ("name", name.map_or(Val::Null, |name| name.to_owned().into())))
        });
        Some(describe(Some(whole), ("captures", captures.collect())))
    });
    Ok(all.take(if flags.contains(&b'g') { usize::MAX } else { 1 }).collect())
}
