//! The status of our GatewayClasses.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::cluster::{Cluster, ObjectId};
use crate::objects::gateway::GatewayClass;
use crate::status::{ACCEPTED, CONTROLLER_NAME, Condition, Fault, Status};

/// The features whose conformance tests pass, in the alphabetical order that the API asks for.
/// `make conformance` runs the tests of exactly these.
const SUPPORTED_FEATURES: &[&str] = &[
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayPort8080",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteSchemeRedirect",
    "ListenerSet",
    "ReferenceGrant",
];

/// Every class that names our controller gets a status, whether or not this Gateway is of it,
/// because no process serves a class as such.
pub fn statuses(cluster: &Cluster) -> impl Iterator<Item = (ObjectId, Arc<Status>)> {
    let ours =
        cluster.classes.iter().filter(|(_, own)| own.spec.controller_name == CONTROLLER_NAME);
    ours.map(|(key, class)| {
        let fault = class.spec.parameters_ref.as_ref().map(|_| takes_no_parameters());
        let features = SUPPORTED_FEATURES.iter().map(|name| json!({"name": name}));
        let status = Status::Whole {
            conditions: vec![Condition::unless(ACCEPTED, fault.as_ref())],
            listeners: Vec::new(),
            other_fields: Map::from_iter([(
                "supportedFeatures".into(),
                Value::from_iter(features),
            )]),
        };
        (ObjectId::of::<GatewayClass>(key), Arc::new(status))
    })
}

pub fn takes_no_parameters() -> Fault {
    Fault::new("InvalidParameters", "Evenkeel takes no parametersRef; remove it")
}
