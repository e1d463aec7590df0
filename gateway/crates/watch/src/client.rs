//! The client of the API server.

use std::path::Path;

use anyhow::anyhow;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

/// Builds a client from `kubeconfig`. Without one it uses `$KUBECONFIG` or `~/.kube/config`, and otherwise
/// the pod's service account. No request is sent yet, and no error quotes the kubeconfig.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<kube::Client> {
    let mut config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(unusable_kubeconfig)?;
            let options = KubeConfigOptions::default();
            kube::Config::from_custom_kubeconfig(file, &options)
                .await
                .map_err(unusable_kubeconfig)?
        }
        None => kube::Config::infer().await.map_err(|_| {
            anyhow!("not in a pod, and no usable kubeconfig in $KUBECONFIG or ~/.kube/config")
        })?,
    };
    // `kube` takes a proxy from HTTPS_PROXY. The gateway ignores proxies, here as for its other sources.
    config.proxy_url = None;
    Ok(kube::Client::try_from(config)?)
}

/// A parser's message can quote the file, keys and tokens included.
fn unusable_kubeconfig(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid"),
        other => anyhow!("cannot use the kubeconfig: {other}"),
    }
}
