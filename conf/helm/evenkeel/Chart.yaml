apiVersion: v2
name: evenkeel
description: An edge proxy that serves one Gateway of the Kubernetes Gateway API
type: application
version: 0.1.0
appVersion: 0.1.0
# The Gateway API's definitions need 1.31, and the pods' preStop sleep needs 1.30.
kubeVersion: ">=1.31.0-0"
keywords: [gateway-api, proxy, load-balancer]
