//! Generated scripts of `set` and `if`, whose cases the importer divides and joins again.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::routing::{compare, echoes};
use crate::harness::*;

fn script(rng: &mut StdRng) -> String {
    let mut text = String::new();
    for step in 0..rng.random_range(2..7) {
        let flag = *["f", "g"].choose(rng).unwrap();
        let conditions = [
            "$arg_a".to_owned(),
            "$arg_b = 1".into(),
            "$args ~ (a|c)=".into(),
            "$args ~ b=(.)".into(),
            "$request_uri = /p".into(),
            "$f = 1".into(),
            format!("${flag} != 0"),
        ];
        let actions = [
            format!("set ${flag} 1;"),
            format!("set ${flag} 1;"),
            format!("set ${flag} ${{{flag}}}{step};"),
            format!("return 200 {step}${flag};"),
            "return 403;".into(),
        ];
        let (condition, action) = (conditions.choose(rng).unwrap(), actions.choose(rng).unwrap());
        text += &match rng.random_range(0..8) {
            0 => format!("set ${flag} 0; "),
            1 => "if ($args ~ c=(.)) { set $g $1; } ".into(),
            _ => format!("if ({condition}) {{ {action} }} "),
        };
    }
    text
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn any_script_of_flags_ends_as_it_did() {
    let [backend] = echoes().await;
    // In the first file a location reads a flag, so that fewer cases may be joined.
    for (seed, reading) in [(0, "proxy_set_header X-A $g;"), (1, "")] {
        let (mut rng, address) = (StdRng::seed_from_u64(seed), unused_address());
        let (mut http, mut requests) = (String::new(), Vec::new());
        for server in 0..20 {
            let (outer, inner) = (script(&mut rng), script(&mut rng));
            http += &format!(
                "server {{ listen {address}; server_name s{server}; set $f 0; set $g 0; {outer}
                  location / {{ {reading} proxy_pass http://{backend}; }}
                  location /q {{ set $f 0; set $g 0; {inner} proxy_pass http://{backend}; }} }}\n"
            );
            for path in ["/p", "/q"] {
                for query in ["", "?a=1", "?b=1", "?c=2", "?a=1&b=1", "?b=2&c=1", "?a=0&b=1&c=3"] {
                    requests.push(format!("GET {path}{query}|Host: s{server}"));
                }
            }
        }
        let outcomes = compare(Site::new(), address, &http, &requests.join("\n")).await;
        assert_contains(&outcomes, "-> 403");
        assert_contains(&outcomes, "-> 200 A /q?b=1");
    }
}
