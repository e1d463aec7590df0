use std::fs::File;
use std::process::Command;

use crate::harness::*;

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics() {
    let [a] = backends().await;
    let gateway =
        Gateway::with_pool(format!("backends: [{a}, '[::1]:1'], health_check: {{}}")).await;
    gateway.order(3).await;
    gateway.site.write("metrics.txt", gateway.admin_get("/metrics").await.1);
    let metrics = File::open(gateway.site.path("metrics.txt")).unwrap();
    let checked =
        Command::new("promtool").args(["check", "metrics"]).stdin(metrics).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
}
