//! `limit_req`.

use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::parse::values::parameter;
use crate::yaml::{Map, Yaml};

/// A lone `limit_req` by the client's address. Any other is left for the report.
pub fn read(scope: &Scope<'_>) -> Option<Map> {
    let [limit] = *scope.peek("limit_req") else { return None };
    if scope.peek("limit_req_dry_run").iter().any(|dry_run| dry_run.first() == "on") {
        limit.remark(Loss::Dropped, "is only a dry run");
        return None;
    }
    let name = argument(limit, "zone")?;
    let zone = scope.peek("limit_req_zone").iter().find(|zone| {
        argument(zone, "zone").and_then(|zone| zone.split(':').next()) == Some(name)
    })?;
    let (count, unit) = argument(zone, "rate")?.split_once("r/")?;
    let per_second = f64::from(count.parse::<u32>().ok()?) / if unit == "m" { 60.0 } else { 1.0 };
    // nginx's burst is on top of the one request that is always let in.
    let burst = u64::from(argument(limit, "burst").unwrap_or("0").parse::<u32>().ok()?) + 1;
    let is_by_client = matches!(zone.first(), "$binary_remote_addr" | "$remote_addr");
    if !is_by_client || !(0.001..=1e6).contains(&per_second) || burst > 1_000_000 {
        return None;
    }
    zone.read();
    limit.remark(Loss::Changed, "counts each route apart, delays nothing and answers 429");
    let per_second = Yaml::Scalar(((per_second * 1e4).round() / 1e4).to_string());
    Some(Map::default().with("per_second", per_second).with("burst", burst))
}

fn argument<'a>(directive: &'a Directive, wanted: &str) -> Option<&'a str> {
    let mut parameters = directive.args.iter().map(|word| parameter(word));
    parameters.find(|&(name, _)| name == wanted).map(|(_, value)| value)
}
