//! A Kubernetes API that misbehaves. `interop/kubernetes.rs` has the real one.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use crate::harness::*;

async fn launch(api: &Backend, port: u16) -> Gateway {
    let kubeconfig = json!({
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{api}")}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    });
    let site = Site::new();
    site.write("kube.json", kubeconfig.to_string()).configure(&with_pool(format!(
        "discovery: [{{type: kubernetes, service: app, port: {port}, kubeconfig: kube.json}}]"
    )));
    let mut run = evenkeel();
    run.args(["run", "-c"]).arg(site.path("evenkeel.yaml"));
    run.env("HTTPS_PROXY", format!("http://{}", unused_address())).env("NO_PROXY", "127.0.0.0/8");
    site.attach(Process::spawn(&mut run)).await
}

/// The API lists `pod` in a slice with no ports, and answers each watch with `watch`. Also gives the count
/// of watches.
async fn following(api: &Backend, pod: &Backend, watch: Reply) -> (Gateway, Arc<AtomicU32>) {
    let slice = json!({
        "metadata": {"name": "app-1"}, "addressType": "IPv4",
        "endpoints": [{"addresses": [pod.address.ip()]}],
    });
    let listed = json!({"metadata": {"resourceVersion": "1"}, "items": [slice]}).to_string();
    let watches = Arc::<AtomicU32>::default();
    let count = watches.clone();
    api.behave(move |request| {
        let is_watch = request.path.contains("watch=true");
        count.fetch_add(is_watch.into(), Relaxed);
        if is_watch { watch.clone() } else { Reply::ok().body(&listed) }
    });
    let gateway = launch(api, pod.address.port()).await;
    gateway.until_members(&[pod]).await;
    (gateway, watches)
}

#[tokio::test]
async fn a_server_that_ends_every_watch_at_once_is_an_error_and_is_not_hammered() {
    let [api, pod] = backends().await;
    let (gateway, watches) = following(&api, &pod, Reply::ok().body("")).await;
    gateway.until_discovery_fails(3).await;
    gateway.until_logged("ends each watch at once").await;
    let errors = gateway.metric("discovery_errors_total").await.unwrap();
    assert!(f64::from(watches.load(Relaxed)) <= errors + 2.0);
    assert_eq!(gateway.order(1).await, "B");
}

#[tokio::test]
#[ignore = "takes over half a minute"]
async fn a_server_that_goes_silent_is_an_error_with_a_rising_age() {
    let [api, pod] = backends().await;
    let (gateway, _) =
        following(&api, &pod, Reply::ok().chunks(&[" ", " "], &Arc::default())).await;
    eventually("it ages", async || gateway.metric("discovery_age_seconds").await > Some(15.0))
        .await;
    gateway.until_logged("the API server has gone silent").await;
    assert_eq!(gateway.metric("discovery_up").await, Some(0.0));
}

#[tokio::test]
async fn a_service_without_pods_is_an_answer_and_one_that_does_not_exist_is_not() {
    let placeholder =
        json!({"metadata": {"name": "app-1"}, "addressType": "IPv4", "endpoints": []});
    for (slices, logged, readiness) in [
        (json!([placeholder]), "INFO ready", 200),
        (json!([]), "not ready until this source has answered", 503),
    ] {
        let [api] = backends().await;
        let listed = json!({"metadata": {"resourceVersion": "1"}, "items": slices}).to_string();
        api.behave(move |request| {
            if request.path.contains("watch=true") {
                Reply::never()
            } else {
                Reply::ok().body(&listed)
            }
        });
        let gateway = launch(&api, 8080).await;
        gateway.until_logged(logged).await;
        assert_eq!(gateway.admin_get("/readyz").await.0, readiness);
        assert_eq!(gateway.process.output().contains("no EndpointSlice"), readiness == 503);
    }
}
