//! Generated trees of locations.

use std::collections::HashSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::routing::{echoes, seen};
use super::through_each;
use crate::harness::*;

const PIECES: [&str; 7] = ["a", "b", "a/", "b/", "/", ".p", "ab"];
const REGEXES: [&str; 7] = [r"\.p$", "^/a", "^/a/(.*)", "b/", "^/(a|b)/?$", "(b)$", "^/(?!a/)"];

struct Generator {
    rng: StdRng,
    backend: String,
    locations: usize,
    /// What the paths of the current server's `deny all` locations start with.
    denied: Vec<String>,
}

impl Generator {
    fn longer(&mut self, path: &str, most: usize) -> String {
        let pieces =
            (0..self.rng.random_range(1..=most)).map(|_| *PIECES.choose(&mut self.rng).unwrap());
        let path = pieces.fold(path.to_owned(), |path, piece| path + piece);
        path.replace("//", "/").replace("//", "/").replace("/.p", "/p")
    }

    /// The locations under `prefix`. nginx refuses a repeated one.
    fn level(&mut self, prefix: &str, depth: usize) -> String {
        let (mut text, mut taken) = (String::new(), HashSet::new());
        for _ in 0..self.rng.random_range(if depth == 0 { 2..8 } else { 0..3 }) {
            let modifier = *["", "", "", "^~", "=", "~"].choose(&mut self.rng).unwrap();
            let name = match modifier {
                "~" => REGEXES.choose(&mut self.rng).unwrap().to_string(),
                _ => self.longer(prefix, 2),
            };
            if taken.insert((modifier == "=", name.clone())) {
                let is_prefix = matches!(modifier, "" | "^~");
                let nested = if is_prefix && depth < 2 {
                    self.level(&name, depth + 1)
                } else {
                    String::new()
                };
                let content = self.content(modifier != "~");
                if content.starts_with("deny all") {
                    let start = if modifier == "~" { prefix } else { name.trim_end_matches('/') };
                    self.denied.push(start.into());
                }
                text += &format!("location {modifier} {name} {{ {content} {nested}}}\n");
            }
        }
        text
    }

    /// Each location tells its number to the backend or the client.
    fn content(&mut self, takes_uri: bool) -> String {
        self.locations += 1;
        let (number, backend) = (self.locations, self.backend.clone());
        let pass =
            |uri: &str| format!("proxy_set_header X-A {number}; proxy_pass http://{backend}{uri};");
        match self.rng.random_range(0..12) {
            0 => format!("return 200 {number};"),
            1 => format!("deny all; {}", pass("")),
            2 => format!("allow all; {}", pass("")),
            3 if takes_uri => pass("/new/"),
            4 if takes_uri => pass("/new"),
            5 => format!("rewrite ^/a(.*) /cut$1 break; {}", pass("")),
            6 => format!(
                "rewrite b$ {}?was={number} last; {}",
                self.longer("/", 2).replace('b', "a"),
                pass("")
            ),
            7 => format!("if ($arg_x) {{ return 302 /{number}$uri; }} {}", pass("")),
            8 => format!("rewrite ^/b/(a.*) /$1 last; {}", pass("")),
            _ => pass(""),
        }
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn any_tree_of_locations_routes_as_it_did() {
    let [backend] = echoes().await;
    for seed in 0..4 {
        let mut generator = Generator {
            rng: StdRng::seed_from_u64(seed),
            backend: backend.to_string(),
            locations: 0,
            denied: Vec::new(),
        };
        let (address, mut http, mut requests) = (unused_address(), String::new(), Vec::new());
        // The default server's guards would cover the other servers.
        http += &format!("server {{ listen {address}; return 404; }}\n");
        let mut under_denied = HashSet::new();
        for server in 0..25 {
            generator.denied.clear();
            http += &format!(
                "server {{ listen {address}; server_name s{server};\n{}}}\n",
                generator.level("/", 0)
            );
            for _ in 0..30 {
                let query = *["", "", "?x=1", "?y"].choose(&mut generator.rng).unwrap();
                let path = generator.longer("/", 4);
                let request = format!("GET {path}{query}|Host: s{server}");
                if generator.denied.iter().any(|start| path.starts_with(start)) {
                    under_denied.insert(request.clone());
                }
                requests.push(request);
            }
        }
        let (expected, found, import) = through_each(Site::new(), &http, async || {
            let mut outcomes = Vec::new();
            for request in &requests {
                outcomes.push(seen(address, request).await);
            }
            outcomes
        })
        .await;
        let differing: Vec<_> =
            expected.iter().zip(&found).filter(|(one, other)| one != other).collect();
        // A path that is rewritten again and again is closed, and the report says so.
        let is_reported =
            |found: &str| found.contains("-> 503") && import.report.contains("rewritten twice");
        // A guard also covers its path without the final slash, and where a regex location takes it.
        let is_stricter = |found: &str| {
            found.split_once(" -> 403").is_some_and(|(request, _)| under_denied.contains(request))
        };
        let silent: Vec<_> = differing
            .iter()
            .filter(|(_, found)| !is_reported(found) && !is_stricter(found))
            .collect();
        assert!(silent.is_empty() && differing.len() < requests.len() / 50, "{silent:#?}\n{http}");
        for status in ["200", "301", "302", "403", "404"] {
            assert!(found.iter().any(|line| line.contains(&format!("-> {status}"))), "no {status}");
        }
    }
}
