//! `conf/kubernetes`, as far as it can be tried without a node.

use std::collections::BTreeMap;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::Cluster;
use crate::harness::*;
use crate::interop::install::{CHECKOUT, output_of, serving};

fn kubectl(cluster: &Cluster, arguments: &str) -> String {
    cluster.site.write("kubeconfig", cluster.kubeconfig("admin-token"));
    let mut command = Command::new("kubectl");
    command.current_dir(CHECKOUT);
    command.env("HOME", cluster.site.path("")).env("KUBECONFIG", cluster.site.path("kubeconfig"));
    output_of(command.arg("--warnings-as-errors").args(arguments.split(' ')))
}

/// Applies the manifests, with those for ACME, under the restricted Pod Security level. Returns the pod that they describe.
async fn deploy(cluster: &Cluster) -> Value {
    eventually("the namespace exists", async || {
        cluster.call(Method::GET, "api/v1/namespaces/default", Value::Null).await.is_ok()
    })
    .await;
    for mode in ["enforce", "warn"] {
        kubectl(
            cluster,
            &format!("label namespace default pod-security.kubernetes.io/{mode}=restricted"),
        );
    }
    kubectl(cluster, "apply --validate=strict -f conf/kubernetes");
    kubectl(cluster, "apply --validate=strict -f conf/kubernetes/acme/claim.yaml");
    kubectl(cluster, "patch deployment evenkeel --patch-file conf/kubernetes/acme/patch.yaml");
    let template = kubectl(cluster, "get deployment evenkeel -o jsonpath={.spec.template}");
    let mut pod: Value = serde_json::from_str(&template).unwrap();
    pod["metadata"]["name"] = json!("evenkeel");

    // No controller runs, and the level is enforced only on pods.
    let create = async |pod| {
        cluster.call(Method::POST, "api/v1/namespaces/default/pods?dryRun=All", pod).await
    };
    let mut lax = pod.clone();
    lax["spec"]["containers"][0]["securityContext"].take();
    eventually("a pod without its security context is refused", async || {
        create(lax.clone()).await.is_err_and(|error| error.contains("violates PodSecurity"))
    })
    .await;
    create(pod.clone()).await.unwrap();
    pod
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_manifests_are_accepted_and_give_the_gateway_what_it_needs() {
    let cluster = Cluster::start().await;
    let pod = deploy(&cluster).await;
    let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    for kind in ["service", "poddisruptionbudget"] {
        let selector =
            kubectl(&cluster, &format!("get {kind} evenkeel -o jsonpath={{.spec.selector}}"));
        assert_contains(&selector, &pod["metadata"]["labels"].to_string());
    }

    let named = |list: &Value, name: &str| {
        list.as_array().unwrap().iter().find(|item| item["name"] == name).unwrap().clone()
    };
    let claim = text(&named(&spec["volumes"], "acme")["persistentVolumeClaim"]["claimName"]);
    let modes = kubectl(&cluster, &format!("get pvc {claim} -o jsonpath={{.spec.accessModes}}"));
    assert_contains(&modes, "ReadWriteMany");

    let mount_of = |volume| text(&named(&container["volumeMounts"], volume)["mountPath"]) + "/";
    let name = text(&named(&spec["volumes"], "config")["configMap"]["name"]);
    let files = kubectl(&cluster, &format!("get configmap {name} -o jsonpath={{.data}}"));
    let mount = mount_of("config");
    let file = text(&container["args"][2]).replace(&mount, "");
    let config = text(&serde_json::from_str::<Value>(&files).unwrap()[file]);
    assert!(!config.contains("health_check"), "checks would go to addresses beyond this host");
    let config = config.replace(&mount_of("state"), "");
    // Each port of the pod becomes a free one on loopback.
    let mut config = config.replace("127.0.0.1:9901", "127.0.0.1:0");
    let mut ports = BTreeMap::new();
    for port in container["ports"].as_array().unwrap() {
        let (listener, ours) = (format!("0.0.0.0:{}", port["containerPort"]), unused_address());
        config = config.replace(&listener, &ours.to_string());
        ports.insert(text(&port["name"]), ours);
    }
    assert!(!config.contains("0.0.0.0"), "a listener is not among the pod's ports:\n{config}");

    let account = text(&spec["serviceAccountName"]);
    let token = kubectl(&cluster, &format!("create token {account}"));
    let site = Site::new();
    site.write("kubeconfig", cluster.kubeconfig(token.trim())).write("evenkeel.yaml", config);
    cluster.slice("one", &[("192.0.2.1", json!({}))]).await;
    let mut run = evenkeel();
    run.current_dir(site.path("")).env("KUBECONFIG", site.path("kubeconfig"));
    let arguments = container["args"].as_array().unwrap().iter();
    let process = Process::spawn(run.args(arguments.map(|word| text(word).replace(&mount, ""))));
    let gateway = serving(process, site).await;

    let target = kubectl(&cluster, "get service evenkeel -o jsonpath={.spec.ports[0].targetPort}");
    assert_eq!(gateway.address, ports[&target]);
    for probe in ["livenessProbe", "readinessProbe"] {
        let probe = &container[probe]["httpGet"];
        let url = format!("http://{}{}", ports[&text(&probe["port"])], text(&probe["path"]));
        eventually(&url, async || CLIENT.get(&url).send().await.unwrap().status() == 200).await;
    }
    gateway.until_members(&[&"192.0.2.1:8080"]).await;
    cluster.slice("one", &[("192.0.2.2", json!({}))]).await;
    gateway.until_members(&[&"192.0.2.2:8080"]).await;
    // Without `watch` it would still follow, by listing again after each error.
    assert_eq!(gateway.metric("discovery_errors_total").await, Some(0.0));
    assert_eq!(gateway.metric("state_file_failing").await, Some(0.0));
}
