//! `set`, `if`, `rewrite`, `return` and `break`. nginx runs those of a server and then those of a location,
//! in order, before any access rule.

mod joining;

use anyhow::Result;

use self::joining::Joiner;
use crate::model::access;
use crate::model::handler::Action;
use crate::model::requests::{Requests, Test};
use crate::model::value::Value;
use crate::model::variables::names_in;
use crate::parse::directive::{Directive, Loss};
use crate::translate::context::Context;
use crate::translate::maps;

/// How a script has ended for some of the requests.
pub struct Ending<'a> {
    pub requests: Requests,
    /// The last `if` that held, whose settings then apply.
    pub condition: Option<&'a Directive>,
    /// The location is to be searched for anew.
    pub has_new_uri: bool,
    /// With the directive that gave it.
    pub answer: Option<(&'a Directive, Action)>,
}

/// In the order in which they are to be matched.
pub fn run<'a>(
    context: &Context<'_>,
    block: &'a Directive,
    requests: Requests,
) -> Result<Vec<Ending<'a>>> {
    let steps = flatten(block);
    let joiner = Joiner::new(context, block, steps.iter().map(|&(step, _)| step));
    let start = Ending { requests, condition: None, has_new_uri: false, answer: None };
    // Each class is with the index of its next step, or with `None` once it has left the script.
    let (mut classes, mut ended) = (vec![(start, Some(0))], Vec::new());
    for (at, &(step, end)) in steps.iter().enumerate() {
        context.spend(classes.len() / 4, step)?;
        for (so_far, next) in std::mem::take(&mut classes) {
            if next != Some(at) {
                joiner.push(&mut classes, so_far, next);
                continue;
            }
            // A step copies the conditions so far.
            context.spend(5 + 4 * so_far.requests.matcher.when.len(), step)?;
            let texts = if step.name == "if" { step.words() } else { Vec::new() };
            for requests in maps::resolve(context, so_far.requests, &texts)? {
                let so_far = Ending { requests, answer: None, ..so_far };
                let mut go = |ending, flow| {
                    let next = match flow {
                        Flow::Next => Some(at + 1),
                        Flow::SkipBlock => Some(end),
                        Flow::Stop => None,
                    };
                    joiner.push(&mut classes, ending, next);
                };
                Step { context, directive: step.read(), go: &mut go }.take(so_far)?;
            }
        }
        let finished = classes.iter().take_while(|(_, next)| next.is_none()).count();
        ended.extend(classes.drain(..finished).map(|(ending, _)| ending));
    }
    ended.extend(classes.into_iter().map(|(ending, _)| ending));
    Ok(ended)
}

/// Each step, with the index of the one after its block.
fn flatten(block: &Directive) -> Vec<(&Directive, usize)> {
    let is_plain =
        |step: &&Directive| matches!(&*step.name, "set" | "rewrite" | "return" | "break");
    let mut steps = Vec::new();
    for step in block.children().iter().filter(|step| is_plain(step) || step.name == "if") {
        let inner: Vec<_> = step.children().iter().filter(is_plain).collect();
        let end = steps.len() + 1 + inner.len();
        steps.extend([step].into_iter().chain(inner).map(|step| (step, end)));
    }
    steps
}

#[derive(Clone, Copy)]
enum Flow {
    Next,
    SkipBlock,
    Stop,
}

struct Step<'a, 'b, 'c> {
    context: &'b Context<'c>,
    directive: &'a Directive,
    /// Takes each part of the requests, in order.
    go: &'b mut dyn FnMut(Ending<'a>, Flow),
}

impl<'a> Step<'a, '_, '_> {
    fn take(&mut self, mut so_far: Ending<'a>) -> Result<()> {
        match (&*self.directive.name, &self.directive.words()[..]) {
            ("if", _) => self.branch(so_far),
            ("set", &[name, text]) => self.with_value(so_far, text, |step, mut so_far, value| {
                let name = names_in(name).next().unwrap_or_default();
                if name == "limit_rate" {
                    step.directive.remark(
                        Loss::Dropped,
                        "limits a response's speed, which the gateway does not",
                    );
                }
                match (&*name, value) {
                    ("args", Some(args)) => {
                        (so_far.requests.args, so_far.requests.is_target_intact) = (args, false)
                    }
                    ("args", None) => return step.give_up(so_far, UNKNOWN_VARIABLE),
                    (_, value) => _ = so_far.requests.variables.insert(name, value),
                }
                (step.go)(so_far, Flow::Next);
            }),
            ("rewrite", &[pattern, replacement]) => self.rewrite(so_far, pattern, replacement, ""),
            (
                "rewrite",
                &[pattern, replacement, flag @ ("last" | "break" | "redirect" | "permanent")],
            ) => self.rewrite(so_far, pattern, replacement, flag),
            ("return", &[url]) if is_absolute(url) => self.answer(so_far, "302", Some(url)),
            ("return", &[status]) => self.answer(so_far, status, None),
            ("return", &[status, text]) => self.answer(so_far, status, Some(text)),
            ("break", []) => {
                so_far.requests.has_left_location |= std::mem::take(&mut so_far.has_new_uri);
                (self.go)(so_far, Flow::Stop);
                Ok(())
            }
            _ => Err(self.directive.invalid("has the wrong arguments; is a `;` missing?")),
        }
    }

    fn with_value(
        &mut self,
        so_far: Ending<'a>,
        text: &str,
        then: impl Fn(&mut Self, Ending<'a>, Option<Value>),
    ) -> Result<()> {
        for requests in maps::resolve(self.context, so_far.requests, &[text])? {
            let value = self.context.definitions.expand(text, &requests);
            then(self, Ending { requests, answer: None, ..so_far }, value);
        }
        Ok(())
    }

    fn end(&mut self, so_far: Ending<'a>, action: Action) {
        (self.go)(Ending { answer: Some((self.directive, action)), ..so_far }, Flow::Stop);
    }

    fn give_up(&mut self, so_far: Ending<'a>, why: &str) {
        self.end(so_far, Action::closed(self.directive, Loss::Routing, why));
    }

    fn answer(&mut self, so_far: Ending<'a>, status: &str, text: Option<&str>) -> Result<()> {
        let status: u16 =
            status.parse().map_err(|_| self.directive.invalid("needs a status or a URL"))?;
        self.with_value(so_far, text.unwrap_or_default(), |step, so_far, value| {
            match (status, value) {
                (..200 | 600.., _) => step.give_up(so_far, "has a status outside 200 to 599"),
                (_, None) => step.give_up(so_far, UNKNOWN_VARIABLE),
                (301..=303 | 307 | 308, Some(location)) if location.size() > 0 => {
                    step.end(so_far, Action::Redirect { status, location });
                }
                (_, Some(body)) => {
                    let has_body = body.size() > 0 && !matches!(status, 204 | 205 | 304 | 444);
                    step.end(
                        so_far,
                        Action::Respond { status, body: has_body.then(|| (body, String::new())) },
                    );
                }
            }
        })
    }

    fn rewrite(
        &mut self,
        mut so_far: Ending<'a>,
        pattern: &str,
        replacement: &str,
        flag: &str,
    ) -> Result<()> {
        let Some(regex) = self.context.regex(pattern, false, self.directive)? else {
            let why = "has a regex that needs backtracking";
            if flag == "break" {
                self.give_up(so_far, why);
            } else {
                let is_redirect =
                    flag == "redirect" || flag != "permanent" && is_absolute(replacement);
                let loss = if is_redirect { Loss::Access } else { Loss::Routing };
                self.directive.remark(loss, format!("{why}: its requests go on as they came"));
                (self.go)(so_far, Flow::Next);
            }
            return Ok(());
        };
        let uri = so_far.requests.uri.clone();
        let (matching, is_any_left) = so_far.requests.divide(&uri, &Test::Matches(regex), true);
        if let Some(requests) = matching {
            let (kept, keeps_args) =
                replacement.strip_suffix('?').map_or((replacement, true), |kept| (kept, false));
            let texts = [kept, if keeps_args && kept.contains('?') { "$is_args" } else { "" }];
            for requests in maps::resolve(self.context, requests, &texts)? {
                self.replace(Ending { requests, answer: None, ..so_far }, kept, keeps_args, flag);
            }
        }
        if is_any_left {
            so_far.requests.captures.clear();
            (self.go)(so_far, Flow::Next);
        }
        Ok(())
    }

    fn replace(&mut self, mut so_far: Ending<'a>, replacement: &str, keeps_args: bool, flag: &str) {
        let expand = |text: &str| self.context.definitions.expand(text, &so_far.requests);
        let (path, new_args) =
            replacement.split_once('?').map_or((replacement, None), |(p, args)| (p, Some(args)));
        let args = match new_args {
            Some(new) if keeps_args && expand("$is_args").is_some_and(|mark| mark.size() > 0) => {
                expand(&format!("{new}&$args"))
            }
            Some(new) => expand(new),
            None => expand(if keeps_args { "$args" } else { "" }),
        };
        let Some((path, args)) = expand(path).zip(args) else {
            return self.give_up(so_far, UNKNOWN_VARIABLE);
        };
        if matches!(flag, "redirect" | "permanent") || is_absolute(replacement) {
            let location =
                if args.size() == 0 { path } else { path.and(&Value::text("?")).and(&args) };
            return self.end(
                so_far,
                Action::Redirect { status: if flag == "permanent" { 301 } else { 302 }, location },
            );
        }
        if path.has("uri")
            || !path.head().is_empty() && !path.head().starts_with('/')
            || path.size() == 0
        {
            return self.give_up(so_far, "gives something other than a path");
        }
        let requests = &mut so_far.requests;
        (requests.uri, requests.args, requests.is_internal, requests.is_target_intact) =
            (path, args, true, false);
        requests.has_left_location |= flag == "break";
        so_far.has_new_uri = flag != "break";
        (self.go)(so_far, if flag.is_empty() { Flow::Next } else { Flow::Stop });
    }

    fn branch(&mut self, mut so_far: Ending<'a>) -> Result<()> {
        let words = condition_words(self.directive)?;
        let expand = |text: &str| self.context.definitions.expand(text, &so_far.requests);
        let matches =
            |pcre: &str, ignores_case| self.context.regex(pcre, ignores_case, self.directive);
        let test = match words[..] {
            [operator, _] if operator.trim_start_matches('!').starts_with('-') => {
                self.directive.remark(
                    Loss::Routing,
                    "tests a file, which is taken to be missing; see `files`",
                );
                Some((
                    Value::text("missing"),
                    Test::Equals("missing".into()),
                    operator.starts_with('!'),
                ))
            }
            [name] => expand(name)
                .zip(matches("^0?$", false)?)
                .map(|(value, regex)| (value, Test::Matches(regex), false)),
            [name, operator @ ("=" | "!="), other] => {
                expand(name).zip(expand(other)).and_then(|(value, other)| {
                    Some((
                        value,
                        Test::Equals(so_far.requests.known(&other).as_text()?.into()),
                        operator == "=",
                    ))
                })
            }
            [name, operator @ ("~" | "~*" | "!~" | "!~*"), pcre] => {
                let wanted = !operator.starts_with('!');
                let regex = matches(pcre, operator.ends_with('*'))?
                    .filter(|regex| wanted || regex.excluded.is_none());
                expand(name).zip(regex).map(|(value, regex)| (value, Test::Matches(regex), wanted))
            }
            _ => return Err(self.directive.invalid("has a condition that nginx would refuse")),
        };
        let Some((value, test, wanted)) = test else {
            self.skip_unknown(so_far);
            return Ok(());
        };
        let (holding, is_any_left) = so_far.requests.divide(&value, &test, wanted);
        if let Some(requests) = holding {
            (self.go)(
                Ending { requests, condition: Some(self.directive), answer: None, ..so_far },
                Flow::Next,
            );
        }
        if is_any_left {
            if words.get(1).is_some_and(|operator| operator.contains('~')) {
                so_far.requests.captures.clear();
            }
            (self.go)(so_far, Flow::SkipBlock);
        }
        Ok(())
    }

    /// An `if` whose condition has no equivalent. One that refuses requests now refuses all.
    fn skip_unknown(&mut self, mut so_far: Ending<'a>) {
        let (block, why) = (self.directive, "has a condition with no equivalent");
        if access::may_refuse(block) {
            return self.end(so_far, Action::closed(block, Loss::Access, why));
        }
        for assignment in block.children().iter().filter(|step| step.name == "set") {
            so_far.requests.variables.extend(names_in(assignment.first()).map(|name| (name, None)));
        }
        let diverts = block
            .children()
            .iter()
            .any(|step| matches!(&*step.name, "return" | "rewrite" | "proxy_pass" | "break"));
        let loss = match block.children().iter().any(access::may_divert) {
            true => Loss::Access,
            false if diverts => Loss::Routing,
            false => Loss::Dropped,
        };
        block.remark(loss, format!("{why}, and is taken to be false"));
        (self.go)(so_far, Flow::SkipBlock);
    }
}

const UNKNOWN_VARIABLE: &str = "needs a variable with no equivalent";

fn is_absolute(url: &str) -> bool {
    ["http://", "https://", "$scheme"].iter().any(|start| url.starts_with(start))
}

/// Without the parentheses, which may be words of their own.
fn condition_words(block: &Directive) -> Result<Vec<&str>> {
    let mut words = block.words();
    let invalid = || block.invalid("needs a condition in parentheses");
    let first = words.first().and_then(|word| word.strip_prefix('(')).ok_or_else(invalid)?;
    words.splice(..1, Some(first).filter(|word| !word.is_empty()));
    let last = words.pop().and_then(|word| word.strip_suffix(')')).ok_or_else(invalid)?;
    words.extend(Some(last).filter(|word| !word.is_empty()));
    Ok(words)
}
