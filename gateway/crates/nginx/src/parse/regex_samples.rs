//! Short texts that a regex matches, with which to ask where nginx would send such a path.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

const MAX_SAMPLES: usize = 64;
const MAX_REPEATS: u32 = 64;

/// One for each alternative, and each optional part taken and left, up to a limit.
pub fn samples(regex: &str) -> Vec<String> {
    let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(regex);
    parsed.as_ref().map(of).unwrap_or_default()
}

fn of(regex: &Hir) -> Vec<String> {
    match regex.kind() {
        HirKind::Literal(literal) => vec![String::from_utf8_lossy(&literal.0).into()],
        HirKind::Class(class) => {
            let bytes = match class {
                Class::Bytes(bytes) => Some(bytes.clone()),
                Class::Unicode(characters) => characters.to_byte_class(),
            };
            let has = |byte: &u8| {
                bytes
                    .iter()
                    .flat_map(|all| all.iter())
                    .any(|r| (r.start()..=r.end()).contains(byte))
            };
            Vec::from_iter(
                (b'a'..=b'z').chain(b'!'..=b'~').find(has).map(|byte| char::from(byte).into()),
            )
        }
        HirKind::Capture(group) => of(&group.sub),
        HirKind::Repetition(repeated) => {
            let times = repeated.min.clamp(1, MAX_REPEATS) as usize;
            let some = of(&repeated.sub).into_iter().filter(|text| text.len() * times < 1024);
            some.map(|text| text.repeat(times))
                .chain((repeated.min == 0).then(String::new))
                .collect()
        }
        HirKind::Alternation(all) => all.iter().flat_map(of).take(MAX_SAMPLES).collect(),
        HirKind::Concat(parts) => parts.iter().map(of).fold(vec![String::new()], |starts, ends| {
            let joined =
                ends.iter().flat_map(|end| starts.iter().map(move |start| start.clone() + end));
            joined.take(MAX_SAMPLES).collect()
        }),
        _ => vec![String::new()],
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_alternative_has_a_sample() {
        assert_eq!(
            super::samples(r"^/(ab|cd)/\d{2}s?$"),
            ["/ab/00s", "/cd/00s", "/ab/00", "/cd/00"]
        );
    }
}
