//! What one more route costs a configuration that is assembled from parts, up to the new router.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use evenkeel_config::{BaseConfig, HeldFiles};
use evenkeel_policy::{PoolRef, Router};
use evenkeel_pool::Pool;
use serde_json::{Value, json};

use crate::page::table;
use crate::timing::median;

const ROUTES: usize = 3_000;
const CHANGES: usize = 20;

/// Gives the keys by which a case's route differs from a plain one, by the route's number.
type Keys = fn(usize) -> Value;

const CASES: [(&str, Keys); 5] = [
    ("A host each", |n| json!({"host": host(n), "path": "/api"})),
    ("A path each, on one host", |n| json!({"host": host(0), "path": format!("/app-{n}")})),
    (
        "A host and a split each",
        |n| json!({"host": host(n), "pool": null, "split": {pool(n): 9, pool(n + 1): 1}}),
    ),
    ("A host each; every tenth route is a regex on one host", |n| match n % 10 {
        5 => json!({"host": host(0), "regex": format!("^/app-{n}/[0-9]+")}),
        _ => json!({"host": host(n)}),
    }),
    (
        "A host and a hidden header value each",
        |n| json!({"host": host(n), "request_headers": {"set": {"X-App": pool(n)}}}),
    ),
];

fn host(n: usize) -> String {
    format!("app-{n}.example.com")
}

fn pool(n: usize) -> String {
    format!("default.app-{n}.http")
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for (title, keys) in CASES {
        let cells = millis_of_steps(keys)?.map(|millis| format!("{millis:.1} ms"));
        rows.push(format!("{title} | {}", cells.join(" | ")));
    }
    let head = "Routes | Assembling | Naming the change | The router | \
                Freeing the old one | In all (target: 10 ms) | The hash, later";
    println!("## One more route, with {ROUTES} in force\n\n{}", table(head, rows));
    Ok(())
}

/// The median time of each step of a change, of the whole, and of the hash. Each route comes with a pool of its own.
fn millis_of_steps(keys: Keys) -> anyhow::Result<[f64; 6]> {
    let (base, no_files) = (BaseConfig::load(None, None)?, HeldFiles::new());
    let listener = base.listener(&json!({"address": "127.0.0.1:0", "name": "http"}), &no_files)?;
    let names: Vec<_> = (0..=ROUTES + CHANGES).map(pool).collect();
    let (mut routes, mut pools, mut pool_refs) = (Vec::new(), BTreeMap::new(), HashMap::new());
    let (mut previous, mut samples) = (None::<Router>, Vec::new());
    for (n, name) in names.iter().enumerate() {
        let source = json!({"type": "kubernetes", "service": format!("app-{n}")});
        pools.insert(name.clone(), base.pool(name, &json!({"discovery": [source]}), &no_files)?);
        pool_refs.insert(&**name, Arc::new(PoolRef::new(Pool::start(name, Arc::default()).0)));
        // A split needs the pool after its own too, so the routes are one behind.
        let Some(n) = n.checked_sub(1) else { continue };
        let mut route =
            json!({"name": pool(n), "listeners": ["http"], "priority": n % 7, "pool": pool(n)});
        for (key, value) in keys(n).as_object().into_iter().flatten() {
            route[key] = value.clone();
        }
        routes.insert(n / 2, base.route(&route)?);
        if routes.len() < ROUTES {
            continue;
        }

        let (own_routes, own_pools, start) = (routes.clone(), pools.clone(), Instant::now());
        let config = Arc::new(base.assemble(vec![listener.clone()], own_routes, own_pools)?);
        let assembled = Instant::now();
        black_box(previous.as_ref().map(|previous| config.changes_since(&previous.config)));
        let named = Instant::now();
        let router = Router::new(config.clone(), &pool_refs, previous.as_ref());
        let built = Instant::now();
        let was_first = previous.replace(router).is_none();
        let end = Instant::now();
        black_box(config.effective.hash());
        let steps = [
            assembled - start,
            named - assembled,
            built - named,
            end - built,
            end - start,
            end.elapsed(),
        ];
        if !was_first {
            samples.push(steps.map(|step| step.as_secs_f64() * 1e3));
        }
    }
    Ok(std::array::from_fn(|step| median(samples.iter().map(|steps| steps[step]).collect())))
}
