//! A model of how backends read a path. It shares no code with the gateway.

use percent_encoding::percent_decode;
use proptest::prelude::*;

/// One thing that a backend may do to a path. A backend is a list of these, in any order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Decode,
    DecodeAllButSlashes,
    TakeBackslashesForSlashes,
    DropParameters,
    CutAtSemicolon,
    CutAtQueryOrFragment,
    MergeSlashes,
    ResolveDots,
    DropHost,
}

/// Backends that decode at most `decodings` times, and have one way with `;`.
pub fn backends(decodings: usize) -> impl Strategy<Value = Vec<Step>> {
    use Step::*;
    let steps = vec![
        Decode,
        DecodeAllButSlashes,
        TakeBackslashesForSlashes,
        DropParameters,
        CutAtSemicolon,
        CutAtQueryOrFragment,
        MergeSlashes,
        ResolveDots,
        ResolveDots,
        DropHost,
    ];
    prop::collection::vec(prop::sample::select(steps), 0..7).prop_map(move |mut steps| {
        if steps.contains(&DropParameters) {
            steps.retain(|step| *step != CutAtSemicolon);
        }
        let mut seen = 0;
        steps.retain(|step| {
            let decodes = matches!(step, Decode | DecodeAllButSlashes);
            seen += usize::from(decodes);
            !decodes || seen <= decodings
        });
        steps
    })
}

/// The path that a backend ends up with, and whether a `..` tried to leave its root.
pub fn read(path: &str, backend: &[Step]) -> (String, bool) {
    let decode = |text: &str| percent_decode(text.as_bytes()).decode_utf8_lossy().into_owned();
    let before = |text: &str, marks: &[char]| text.split(marks).next().unwrap().to_owned();
    let (mut path, mut has_left_root) = (path.to_owned(), false);
    for step in backend {
        path = match step {
            Step::Decode => decode(&path),
            Step::DecodeAllButSlashes => {
                decode(&path.replace("%2F", "%252F").replace("%2f", "%252F"))
            }
            Step::TakeBackslashesForSlashes => path.replace('\\', "/"),
            Step::DropParameters => {
                path.split('/').map(|part| before(part, &[';'])).collect::<Vec<_>>().join("/")
            }
            Step::CutAtSemicolon => before(&path, &[';']),
            Step::CutAtQueryOrFragment => before(&path, &['?', '#']),
            Step::MergeSlashes => (0..5).fold(path, |path, _| path.replace("//", "/")),
            Step::DropHost => {
                match path.strip_prefix("//").map(|rest| rest.trim_start_matches('/')) {
                    Some(rest) => rest.find('/').map_or("/", |at| &rest[at..]).to_owned(),
                    None => path,
                }
            }
            Step::ResolveDots => {
                let mut kept = Vec::new();
                for segment in path.split('/').skip(1) {
                    match segment {
                        "." => {}
                        ".." => has_left_root |= kept.pop().is_none(),
                        name => kept.push(name),
                    }
                }
                format!("/{}", kept.join("/"))
            }
        };
    }
    (path, has_left_root)
}

/// Paths made of `names`, which `|` separates, in all the spellings that backends differ over.
pub fn spellings(names: &str) -> impl Strategy<Value = String> + use<> {
    let any_of =
        |list: &str| prop::sample::select(list.split('|').map(str::to_owned).collect::<Vec<_>>());
    let separator = any_of(r"/|/|/|/|/|/|/|/|/|/|//|\|%2f|%2F|%5c|%252F|;|%3b|;x|#|%3F");
    let segment = any_of(&format!("{names}|{names}|{names}|x|.|..|..|%2e%2E|%252e%252e|"));
    prop::collection::vec((separator, segment), 1..6).prop_map(|parts| {
        let path: String =
            parts.into_iter().map(|(separator, segment)| separator + &segment).collect();
        if path.starts_with('/') { path } else { format!("/{path}") }
    })
}
