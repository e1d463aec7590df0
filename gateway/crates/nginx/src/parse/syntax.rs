//! One file's text as directives, split into words as nginx does it.

use std::rc::Rc;

use anyhow::{Result, anyhow};

use crate::parse::directive::Directive;

/// Of blocks and includes together.
const MAX_DEPTH: usize = 32;
/// In all the files. A file counts each time that it is included.
pub const MAX_WORDS: usize = 2_000_000;
/// nginx's buffer holds no more.
const MAX_WORD_BYTES: usize = 4_096;
/// One of these at the start of a line begins a directive, whatever came before.
const BLOCKS: [&str; 6] = ["http", "upstream", "server", "location", "if", "limit_except"];

/// `depth` is how deep the file's top level already is. `words_left` is shared by all the files.
pub fn parse(
    text: &str,
    file: &str,
    depth: usize,
    words_left: &mut usize,
) -> Result<Vec<Directive>> {
    Parser { rest: text, file: file.into(), line: 1, words_left }.block(depth, None)
}

struct Parser<'a> {
    rest: &'a str,
    file: Rc<str>,
    line: usize,
    words_left: &'a mut usize,
}

impl Parser<'_> {
    /// Up to the `}` of the block `opened` on that line, or else to the end of the file.
    fn block(&mut self, depth: usize, opened: Option<usize>) -> Result<Vec<Directive>> {
        if depth > MAX_DEPTH {
            let why = format!("blocks and includes nest deeper than the limit of {MAX_DEPTH}");
            return Err(self.error(self.line, &why));
        }
        let mut directives = Vec::new();
        loop {
            match (self.next_token_start(), opened) {
                (None, None) => return Ok(directives),
                (None, Some(line)) => return Err(self.error(line, "this block has no `}`")),
                (Some('}'), Some(_)) => {
                    self.advance(1);
                    return Ok(directives);
                }
                (Some(stray @ ('}' | '{' | ';')), _) => {
                    return Err(self.error(self.line, &format!("unexpected `{stray}`")));
                }
                _ => directives.push(self.directive(depth)?),
            }
        }
    }

    fn directive(&mut self, depth: usize) -> Result<Directive> {
        let line = self.line;
        let mut directive = Directive::new(self.word()?, Vec::new(), self.file.clone(), line);
        let mut runs_on = false;
        loop {
            let previous_line = self.line;
            match self.next_token_start() {
                Some('{') if !runs_on => break,
                None | Some('{' | '}') => return Err(self.error(line, "this directive has no `;`")),
                Some(';') => {
                    self.advance(1);
                    return Ok(directive);
                }
                Some(_) => {
                    let word = self.word()?;
                    runs_on |= self.line > previous_line && BLOCKS.contains(&&*word);
                    directive.args.push(word);
                }
            }
        }
        self.advance(1);
        if directive.name.ends_with("_by_lua_block") {
            let length = lua_length(self.rest.as_bytes());
            self.advance(length.ok_or_else(|| self.error(line, "this Lua block has no `}`"))?);
        } else {
            directive.block = Some(self.block(depth + 1, Some(line))?);
        }
        Ok(directive)
    }

    /// Passes over blanks and comments. A `#` inside a word starts none.
    fn next_token_start(&mut self) -> Option<char> {
        loop {
            self.advance(self.rest.len() - self.rest.trim_start().len());
            match self.rest.chars().next() {
                Some('#') => self.advance(self.rest.find('\n').unwrap_or(self.rest.len())),
                other => return other,
            }
        }
    }

    fn word(&mut self) -> Result<String> {
        if *self.words_left == 0 {
            let why = format!("the files exceed the limit of {MAX_WORDS} words");
            return Err(self.error(self.line, &why));
        }
        *self.words_left -= 1;
        let quote = self.rest.chars().next().filter(|first| matches!(first, '"' | '\''));
        let mut chars = self.rest.char_indices().skip(quote.iter().count());
        let mut word = String::new();
        let end = loop {
            match (chars.next(), quote) {
                (None, None) => break self.rest.len(),
                (None, Some(_)) => return Err(self.error(self.line, "this quote is not closed")),
                (Some((_, '\\')), _) => match chars.next().map(|(_, escaped)| escaped) {
                    Some(plain @ ('"' | '\'' | '\\')) => word.push(plain),
                    Some('n') => word.push('\n'),
                    Some('r') => word.push('\r'),
                    Some('t') => word.push('\t'),
                    other => word.extend(std::iter::once('\\').chain(other)),
                },
                (Some((at, c)), Some(quote)) if c == quote => break at + 1,
                (Some((_, '{')), None) if word.ends_with('$') => word.push('{'),
                (Some((at, c)), None) if c.is_whitespace() || c == ';' || c == '{' => break at,
                (Some((_, c)), _) => word.push(c),
            }
        };
        if word.contains([char::REPLACEMENT_CHARACTER, '\0']) {
            return Err(self.error(self.line, "this is not UTF-8 text; save the file as UTF-8"));
        }
        if word.len() > MAX_WORD_BYTES {
            let why =
                format!("a word exceeds the limit of {MAX_WORD_BYTES} bytes; is a quote open?");
            return Err(self.error(self.line, &why));
        }
        self.advance(end);
        if self.rest.starts_with(|next: char| !next.is_whitespace() && !";{)".contains(next)) {
            return Err(self.error(self.line, "a space or `;` must follow a closing quote"));
        }
        Ok(word)
    }

    fn advance(&mut self, bytes: usize) {
        let (passed, rest) = self.rest.split_at(bytes);
        self.line += passed.matches('\n').count();
        self.rest = rest;
    }

    fn error(&self, line: usize, why: &str) -> anyhow::Error {
        anyhow!("{}:{line}: {why}", self.file)
    }
}

/// The length of Lua code with its closing `}`. Braces in its strings and comments do not count.
fn lua_length(code: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 1_usize);
    while depth > 0 {
        let rest = code.get(at..)?;
        let comment = rest.strip_prefix(b"--");
        let body = comment.unwrap_or(rest);
        at += if let Some(level) = long_bracket_level(body) {
            let closes = |&end: &usize| {
                let signs = body[end + 1..].iter().take_while(|&&byte| byte == b'=').count();
                signs == level && body.get(end + 1 + level) == Some(&b']')
            };
            let end = (0..body.len()).filter(|&end| body[end] == b']').find(closes)?;
            rest.len() - body.len() + end + level + 2
        } else if comment.is_some() {
            rest.iter().position(|&byte| byte == b'\n')?
        } else if let quote @ (b'"' | b'\'') = *rest.first()? {
            let mut end = 1;
            while *rest.get(end)? != quote {
                end += if rest[end] == b'\\' { 2 } else { 1 };
            }
            end + 1
        } else {
            depth = depth + usize::from(rest[0] == b'{') - usize::from(rest[0] == b'}');
            1
        };
    }
    Some(at)
}

/// The number of `=` in an opening such as `[==[`.
fn long_bracket_level(code: &[u8]) -> Option<usize> {
    let inner = code.strip_prefix(b"[")?;
    let level = inner.iter().take_while(|&&byte| byte == b'=').count();
    (inner.get(level) == Some(&b'[')).then_some(level)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<Directive>> {
        parse(text, "f", 0, &mut 1_000)
    }

    #[test]
    fn words_are_split_as_nginx_splits_them() {
        let text = r##"a "b; {c}" 'd\'e' f#g ${h}i} \.j "" k\;l "m\r\n" # n;
            ("o" "p");"##;
        let words =
            ["b; {c}", "d'e", "f#g", "${h}i}", r"\.j", "", r"k\;l", "m\r\n", "(\"o\"", "p", ")"];
        assert_eq!(read(text).unwrap()[0].words(), words);
    }

    #[test]
    fn lua_is_passed_over() {
        let text = "a_by_lua_block {\n t = {#x, '}', \"\\\"}\"} -- it's }\n --[=[ ]] } ]=] s = [[}]] }\nb;";
        assert_eq!(read(text).unwrap()[1].position(), "f:4");
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(5_000))]

        #[test]
        fn any_text_is_read_or_refused_with_a_line(
            text in r#"(a_by_lua_block\{|--|[aé \n;{}#$'"\\\[\]=]){0,24}"#,
        ) {
            if let Err(error) = read(&text) {
                proptest::prop_assert!(error.to_string().starts_with("f:"));
            }
        }
    }
}
