apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: balancingpolicies.evenkeel.dev
  labels:
    gateway.networking.k8s.io/policy: Direct
spec:
  group: evenkeel.dev
  scope: Namespaced
  names:
    kind: BalancingPolicy
    listKind: BalancingPolicyList
    plural: balancingpolicies
    singular: balancingpolicy
    categories: [gateway-api]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Algorithm, type: string, jsonPath: .spec.algorithm}
        - {name: Accepted, type: string, jsonPath: '.status.ancestors[0].conditions[?(@.type=="Accepted")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            Sets how Evenkeel shares requests among the endpoints of Services in this namespace. Besides
            targetRefs, its keys are those of a pool in Evenkeel's configuration file. The gateway checks
            their values, and reports a mistake in the status.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [targetRefs]
              properties:
                targetRefs:
                  description: The Services. Of several policies for one Service or port, the oldest applies.
                  type: array
                  minItems: 1
                  maxItems: 16
                  items:
                    type: object
                    required: [name]
                    properties:
                      group: {type: string, default: "", enum: [""]}
                      kind: {type: string, default: Service, enum: [Service]}
                      name: {type: string, minLength: 1, maxLength: 253}
                      sectionName:
                        description: The name of one port. A policy for a port replaces one for its whole Service.
                        type: string
                        minLength: 1
                        maxLength: 253
                algorithm:
                  description: How an endpoint is chosen, as in vnswrr (the default), adaptive, least_conn or hash.
                  type: string
                hash:
                  description: The settings of the algorithm hash.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                health_check:
                  description: Probes of each endpoint, besides the readiness that Kubernetes reports.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                panic_threshold_percent:
                  description: With a smaller share of the endpoints healthy, health is ignored.
                  type: integer
                  minimum: 0
                  maximum: 100
                passive_health:
                  description: The ejection of endpoints that fail requests.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                prefer_zone:
                  description: Keeps requests in the gateway's zone while enough of that zone is healthy.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                ralb:
                  description: The settings of the algorithm ralb, but for prometheus.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                retries:
                  description: Retries on other endpoints.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                slow_start:
                  description: How long a new endpoint takes to reach its full share, as in 30s.
                  type: string
                sticky:
                  description: Keeps each client on one endpoint, by a cookie.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                timeouts:
                  description: Limits on waiting for endpoints. A rule's own timeouts replace them.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                vnswrr:
                  description: The settings of the algorithm vnswrr.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                ancestors:
                  description: How the policy stands with each Gateway that has a route to one of its Services.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    required: [ancestorRef, controllerName]
                    properties:
                      ancestorRef:
                        type: object
                        properties:
                          group: {type: string}
                          kind: {type: string}
                          namespace: {type: string}
                          name: {type: string}
                      controllerName: {type: string}
                      conditions:
                        type: array
                        items:
                          type: object
                          required: [type, status]
                          properties:
                            type: {type: string}
                            status: {type: string, enum: ["True", "False", Unknown]}
                            reason: {type: string}
                            message: {type: string}
                            observedGeneration: {type: integer, format: int64}
                            lastTransitionTime: {type: string, format: date-time}
