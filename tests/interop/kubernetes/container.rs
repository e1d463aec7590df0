//! The places that the image and the manifests let the gateway write to, tried without a container engine.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use reqwest::Method;
use serde_json::Value;

use crate::harness::*;
use crate::interop::install::{CHECKOUT, serving};

/// Builds a read-only root in `root`, mounts the folder `volumes/PATH` at each PATH of `$WRITABLE`, and runs its
/// arguments there as `$USER_ID`, without capabilities.
const ENTER: &str = r#"
set -e
mkdir -p root/proc root/dev root/etc/evenkeel
touch root/evenkeel
for path in /bin /lib /lib64 /usr /etc/ssl $WRITABLE; do mkdir -p "root$path"; done
cp evenkeel.yaml root/etc/evenkeel/
mount --bind -o ro root root
for path in /bin /lib /lib64 /usr /etc/ssl /proc /dev; do
    if [ -e "$path" ]; then mount --rbind "$path" "root$path"; fi
done
mount --bind "$PROGRAM" root/evenkeel
for path in $WRITABLE; do
    mkdir -p "volumes$path"
    mount --bind "volumes$path" "root$path"
done
exec unshare --map-user="$USER_ID" --map-group="$USER_ID" --root=root /evenkeel "$@"
"#;

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(CHECKOUT).join(path)).unwrap()
}

fn manifest(name: &str) -> Value {
    serde_yaml::from_str(&read(&format!("conf/kubernetes/{name}"))).unwrap()
}

fn writable_mounts(deployment: &Value) -> BTreeSet<String> {
    let mounts = &deployment["spec"]["template"]["spec"]["containers"][0]["volumeMounts"];
    let writable = mounts.as_array().unwrap().iter().filter(|mount| mount["readOnly"] != true);
    writable.map(|mount| mount["mountPath"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_image_has_a_volume_wherever_the_pod_has_one() {
    let (dockerfile, deployment) = (read("Dockerfile"), manifest("deployment.yaml"));
    let instruction = |name| dockerfile.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let volumes: BTreeSet<String> = serde_json::from_str(instruction("VOLUME ")).unwrap();
    assert_eq!(volumes, writable_mounts(&deployment));
    let context = &deployment["spec"]["template"]["spec"]["securityContext"];
    assert_eq!(instruction("USER "), format!("{}:{}", context["runAsUser"], context["fsGroup"]));
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn certificates_overrides_and_bodies_can_be_written_under_a_read_only_root() {
    let ([backend], site) = (backends().await, Site::new());
    let deployment = manifest("deployment.yaml");
    let pod = &deployment["spec"]["template"]["spec"];
    let supplied = &manifest("configmap.yaml")["data"]["evenkeel.yaml"];
    let supplied: Value = serde_yaml::from_str(supplied.as_str().unwrap()).unwrap();
    // No CA answers, and the gateway notes that in its storage.
    let ca = unused_address();
    site.configure(&format!(
        "server: {}\nacme: {{directory: 'http://{ca}/dir', agree_to_terms: true}}
listeners: [{{address: 127.0.0.1:0}}, {{address: 127.0.0.1:0, tls: {{acme: [shop.test]}}}}]\n{}",
        supplied["server"],
        with_pool(format!("backends: [{backend}]"))
    ));

    let shared = writable_mounts(&manifest("acme/patch.yaml")).pop_first().unwrap();
    let mounts = Vec::from_iter(writable_mounts(&deployment)).join(" ");
    let mut enter = Command::new("unshare");
    enter.args(["--map-root-user", "--mount", "sh", "-c", ENTER, "sh"]).current_dir(site.path(""));
    enter.args(pod["containers"][0]["args"].as_array().unwrap().iter().flat_map(Value::as_str));
    enter.env("PROGRAM", evenkeel().get_program()).env("WRITABLE", mounts);
    enter.env("USER_ID", pod["securityContext"]["runAsUser"].to_string());
    let gateway = serving(Process::spawn(&mut enter), site).await;

    let storage = gateway.site.path(&format!("volumes{shared}/{ca}"));
    let has_files = async || fs::read_dir(&storage).is_ok_and(|mut files| files.next().is_some());
    eventually("ACME writes where its shared volume would be", has_files).await;

    gateway.until_served().await;
    let upload = gateway.request(Method::POST, "/").body(vec![b'x'; 1 << 20]).send().await;
    assert_eq!(upload.unwrap().status(), 200);
    assert_eq!(gateway.metric("buffer_overflows_total").await, Some(0.0));

    assert_eq!(gateway.patch(&backend, r#"{"weight": 3}"#).await.0, 200);
    let state_file = format!("volumes{}", supplied["server"]["state_file"].as_str().unwrap());
    let saved = fs::read_to_string(gateway.site.path(&state_file)).unwrap();
    assert_contains(&saved, &backend.to_string());
}
