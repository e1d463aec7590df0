//! The bodies that the origin and the proxies serve. They are seeded, so every run has the same.

use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub const LARGE: &str = "/large";
/// 22 kB of JSON.
pub const ORDERS: &str = "/json/orders";
/// 1 kB of JSON.
pub const RECENT_ORDERS: &str = "/json/recent";
/// The origin answers any other path with this.
pub const SMALL_BODY: &str = "ok";

/// The proxies serve the paths under this one from files.
pub const ASSETS: &str = "/static";
pub const SCRIPT: &str = "/static/app.js";
pub const STYLES: &str = "/static/site.css";
pub const PHOTO: &str = "/static/photo.jpg";
/// 4 kB.
pub const ICON: &str = "/static/icon.png";

const WORDS: &str = "oak steel linen walnut copper ceramic wool glass bamboo leather marble canvas \
    lamp chair kettle blanket shelf mirror basket teapot rug stool vase clock cushion bench \
    small large folding round matte striped outdoor classic nordic vintage compact double \
    leave at door call before delivery gift wrap please ring twice neighbour reception after noon";
const FIRST_NAMES: &str = "Amara Björn Chen Diego Elif Fatima Gustavo Hana Ivan Jia Kwame Léa \
    Mateo Noor Olga Priya Quentin Rosa Sven Tariq Uma Viktor Wei Yusuf Zofia";
const LAST_NAMES: &str = "Okafor Lindqvist Wang Alvarez Demir Hassan Ribeiro Sato Petrov Mensah \
    Moreau Rossi Khan Novak Sharma Dubois Fischer Nguyen Kowalski Murphy Silva Tanaka Weber";
const CITIES: &str = "Lagos Malmö Chengdu Valencia Izmir Cairo Porto Osaka Sofia Accra Lyon Turin \
    Lahore Brno Pune Ghent Leipzig Hanoi Gdansk Cork";

/// The body that a request for `path` should get.
pub fn body(path: &str) -> Vec<u8> {
    let mut rng = StdRng::seed_from_u64(path.bytes().map(u64::from).sum());
    match path {
        LARGE => vec![b'x'; 100_000],
        ORDERS => orders(&mut rng, 22_000),
        RECENT_ORDERS => orders(&mut rng, 1_000),
        SCRIPT => joined(&mut rng, 60_000, "", function).into_bytes(),
        STYLES => joined(&mut rng, 20_000, "", rule).into_bytes(),
        // Images are compressed already, so they look like noise.
        PHOTO => rng.random_iter().take(30_000).collect(),
        ICON => rng.random_iter().take(4_096).collect(),
        _ => SMALL_BODY.into(),
    }
}

/// Whether a proxy that compresses should do so for `path`.
pub fn is_text(path: &str) -> bool {
    [ORDERS, RECENT_ORDERS, SCRIPT, STYLES].contains(&path)
}

pub fn write_origin_files(root: &Path) -> anyhow::Result<()> {
    [LARGE, ORDERS, RECENT_ORDERS].into_iter().try_for_each(|path| write(root, path, &body(path)))
}

/// Text gets a `.gz` file beside it, as a site's build would make.
pub fn write_assets(root: &Path) -> anyhow::Result<()> {
    for path in [SCRIPT, STYLES, PHOTO, ICON] {
        let body = body(path);
        write(root, path, &body)?;
        if is_text(path) {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
            gzip.write_all(&body)?;
            write(root, &format!("{path}.gz"), &gzip.finish()?)?;
        }
    }
    Ok(())
}

fn write(root: &Path, path: &str, body: &[u8]) -> anyhow::Result<()> {
    let file = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(file.parent().unwrap_or(root))?;
    Ok(fs::write(file, body)?)
}

/// Joins parts until there are at least `bytes`.
fn joined(
    rng: &mut StdRng,
    bytes: usize,
    separator: &str,
    part: fn(&mut StdRng) -> String,
) -> String {
    let mut text = part(rng);
    while text.len() < bytes {
        text += separator;
        text += &part(rng);
    }
    text
}

fn one_of(rng: &mut StdRng, words: &'static str) -> &'static str {
    let words: Vec<_> = words.split_whitespace().collect();
    words[rng.random_range(0..words.len())]
}

fn phrase(rng: &mut StdRng, words: usize, separator: &str) -> String {
    (0..words).map(|_| one_of(rng, WORDS)).collect::<Vec<_>>().join(separator)
}

/// A page of a shop's API: keys that repeat, and identifiers, times and prices that do not.
fn orders(rng: &mut StdRng, bytes: usize) -> Vec<u8> {
    format!(r#"{{"page":1,"orders":[{}]}}"#, joined(rng, bytes, ",", order)).into_bytes()
}

fn order(rng: &mut StdRng) -> String {
    let (first, last) = (one_of(rng, FIRST_NAMES), one_of(rng, LAST_NAMES));
    let item = |rng: &mut StdRng| {
        serde_json::json!({
            "sku": format!("SKU-{:06}", rng.random_range(0..1_000_000)),
            "title": phrase(rng, 3, " "),
            "quantity": rng.random_range(1..5),
            "price": f64::from(rng.random_range(199..25_000)) / 100.0,
        })
    };
    let [month, day, hour, minute, second] = [13, 29, 24, 60, 60].map(|n| rng.random_range(1..n));
    let order = serde_json::json!({
        "id": format!("{:032x}", rng.random::<u128>()),
        "created_at": format!("2026-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z"),
        "status": one_of(rng, "pending paid shipped delivered refunded"),
        "customer": {
            "id": rng.random_range(10_000..9_000_000),
            "name": format!("{first} {last}"),
            "email": format!("{last}{}@example.com", rng.random_range(1..100)).to_lowercase(),
            "city": one_of(rng, CITIES),
        },
        "items": (0..rng.random_range(1..4)).map(|_| item(rng)).collect::<Vec<_>>(),
        "is_gift": rng.random_bool(0.2),
        "note": rng.random_bool(0.4).then(|| phrase(rng, 6, " ")),
    });
    order.to_string()
}

fn function(rng: &mut StdRng) -> String {
    let (name, field, label) = (phrase(rng, 2, "_"), one_of(rng, WORDS), phrase(rng, 3, " "));
    let limit = rng.random_range(0..5_000);
    format!(r#"function {name}(e,t){{return e.{field}>{limit}?t("{label}"):null}}"#)
}

fn rule(rng: &mut StdRng) -> String {
    let (class, property) = (phrase(rng, 2, "-"), one_of(rng, "margin padding width gap top"));
    let (pixels, colour) = (rng.random_range(0..64), rng.random_range(0..1 << 24));
    format!(".{class}{{{property}:{pixels}px;color:#{colour:06x}}}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_is_valid_repeatable_and_compresses_like_an_api_answer() {
        let json = body(ORDERS);
        assert_eq!(json, body(ORDERS));
        assert!((22_000..23_000).contains(&json.len()));
        serde_json::from_slice::<serde_json::Value>(&json).unwrap();
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(&json).unwrap();
        assert!((3..6).contains(&(json.len() / gzip.finish().unwrap().len())));
    }
}
