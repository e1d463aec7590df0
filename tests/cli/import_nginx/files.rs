//! How an import reads the files that it is given, and which it refuses.

use std::fs;
use std::path::Path;

use super::*;

const CERTBOT_FILES: [&str; 3] = ["nginx.conf", "sites-enabled/shop", "snippets/proxy.conf"];

fn certbot_site() -> Site {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data/nginx/certbot");
    let site = Site::new();
    for name in CERTBOT_FILES {
        write_nested(&site, name, &fs::read_to_string(data.join(name)).unwrap());
    }
    Authority::new().issue(&site, "shop", &["shop.test", "www.shop.test"]);
    site
}

#[test]
fn a_tengine_file_carries_over_and_the_rest_is_listed() {
    let import = Import::text(TENGINE);
    assert_eq!(import.yaml, include_str!("../../data/nginx/tengine.yaml"));
    assert_eq!(import.report, include_str!("../../data/nginx/tengine.report"));
    assert_eq!(import.code, 0);
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let clean = Import::text(TENGINE);
    let (before, after) = TENGINE.split_once("维护中").unwrap();
    for saved in [
        format!("\u{feff}{}", TENGINE.replace('\n', "\r\n")).into_bytes(),
        TENGINE.replace('\n', "\r").into(),
        TENGINE.replace("    ", "\t").replace(";\n", " ;  \n").trim_end().into(),
        TENGINE.replace("http://trade", "'http://trade'").replace("20m", "\"20M\"").into(),
        [before.as_bytes(), b"\xce\xac\xbb\xa4", after.as_bytes()].concat(),
    ] {
        assert_eq!(Import::text(saved), clean);
    }
}

#[test]
fn a_certbot_site_reads_alike_from_the_main_file_its_own_and_a_dump() {
    let site = certbot_site();
    let whole = Import::checked(&site, "nginx.conf");
    assert_eq!(whole.code, 0, "{}", whole.report);
    let yaml = whole.yaml.replace(site.path("").to_str().unwrap(), "/etc/nginx/");
    let expected = include_str!("../../data/nginx/certbot.yaml");
    assert_eq!(
        serde_yaml::from_str::<serde_yaml::Value>(&yaml).unwrap(),
        serde_yaml::from_str::<serde_yaml::Value>(expected).unwrap()
    );
    assert_contains(&whole.report, "snippets/proxy.conf:1: unneeded: `proxy_http_version`");
    let alone = Import::of(&site, "sites-enabled/shop");
    assert_eq!(alone.yaml, whole.yaml);
    assert_contains(&alone.report, "inherits from nginx.conf were not read");

    let mut dump = "nginx: the configuration file syntax is ok\n".to_owned();
    for path in CERTBOT_FILES.map(|name| site.path(name)) {
        let text = fs::read_to_string(&path).unwrap();
        dump += &format!("# configuration file {}:\n{text}\n", path.display());
        fs::remove_file(path).unwrap();
    }
    assert_eq!(Import::of(site.write("dump.txt", dump), "dump.txt"), whole);
}

#[test]
fn a_certificate_that_does_not_load_is_kept_and_listed() {
    let site = certbot_site();
    let whole = Import::of(&site, "nginx.conf");
    fs::remove_file(site.path("shop.key")).unwrap();
    let import = Import::of(&site, "nginx.conf");
    assert_eq!((import.code, &import.yaml), (0, &whole.yaml));
    assert_contains(&import.report, "sites-enabled/shop:11: changed: `ssl_certificate` is kept");
    assert_contains(&import.report, "shop.key: cannot be read");
}

#[test]
fn a_wildcard_includes_in_order_and_skips_hidden_files() {
    let site = Site::new();
    for (name, port) in [("b.conf", 2), ("a.conf", 1), (".a.conf", 3), ("0.conf.bak", 4)] {
        let server = format!(
            "server {{ server_name s{port}; location / {{ proxy_pass http://10.0.0.1:{port}; }} }}"
        );
        write_nested(&site, &format!("conf.d/{name}"), &server);
    }
    site.write("nginx.conf", "http { include conf.d/*.conf; include conf.d/*.none; }");
    let import = Import::checked(&site, "nginx.conf");
    let routes = import.value()["routes"].as_sequence().unwrap().clone();
    let routes: Vec<_> = routes.iter().map(|r| (r["host"].clone(), r["pool"].as_str())).collect();
    let [first, second] = [Some("10.0.0.1-1"), Some("10.0.0.1-2")];
    assert_eq!(routes, [(vec!["s1", "*"].into(), first), ("s2".into(), second)]);
    assert_eq!((import.code, import.report.lines().count()), (0, 2), "{}", import.report);
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, cause: &str) {
    let import = Import::text(text);
    assert_contains(&import.report, cause);
    assert_eq!((import.code, &*import.yaml), (1, ""));
}

#[test]
fn a_faulty_file_is_refused_with_the_line_and_the_cause() {
    for (text, cause) in [
        ("", "nginx.conf: nothing to import"),
        ("server { listen unix:/run/a; }", "nginx.conf: nothing to import"),
        ("\nserver {\n", "nginx.conf:2: this block has no `}`"),
        ("\n}", "nginx.conf:2: unexpected `}`"),
        ("server {\nlisten 80\n}", "nginx.conf:2: this directive has no `;`"),
        ("server {\nroot /srv\nlocation /a { deny all; } }", ":2: this directive has no `;`"),
        ("\nroot 'a;", "nginx.conf:2: this quote is not closed"),
        ("\ninclude nginx.conf;", "nginx.conf:2: `include nginx.conf` makes a cycle"),
        ("upstream a {\nserver b weight=x; }", ":2: `server b` needs a whole number"),
        ("upstream a {\nserver b\nserver c; }", ":2: `server b` has no `;`"),
        ("upstream a { server b; }\nupstream a { server b; }", "already defined at nginx.conf:1"),
        ("server { location / {\nproxy_pass a.b; } }", ":2: `proxy_pass` needs a URL"),
        ("send_timeout soon; server { return 301 https://$host$request_uri; }", "needs a time"),
        ("s\0e\0r\0", "nginx.conf:1: this is not UTF-8"),
    ] {
        assert_refused(text, cause);
    }
    assert_contains(&Import::of(&Site::new(), "absent.conf").report, "absent.conf: cannot be read");
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let many = |count, line: fn(usize) -> String| (1..=count).map(line).collect::<String>();
    let server = |inside: String| format!("server {{ {PROXY} {inside} }}");
    assert_refused("a {".repeat(100_000), "limit of 32");
    assert_refused(format!("a {};", "b".repeat(4_097)), "limit of 4096 bytes");
    assert_refused(server(many(10_000, |n| format!("location /{n} {{}}"))), "limit of 10000");
    assert_refused(server(many(257, |n| format!("add_header a{n} b;"))), "limit of 256");
    assert_refused(server(many(201, |n| format!("listen {n};"))), "limit of 200");
    let names = many(400, |n| format!("server_name s{n}; location /{n}/ {{}}"));
    assert_refused(server(names), "limit of 100000 routes");
    let cases = many(40, |n| format!("if ($arg_a{n}) {{ set $a ${{a}}{n}; }}"));
    assert_refused(server(cases + "add_header A $a;"), "steps");

    let site = Site::new();
    site.write("nginx.conf", "include big;".repeat(40)).write("big", "#".repeat(1 << 20));
    assert_contains(&Import::of(&site, "nginx.conf").report, "limit of 32 MiB");
}
