//! What the controller has to say of each object. `merge` fits that into an object's present
//! status, and `writer` sends the result. This folder may use `objects` and `cluster`.

mod merge;
pub mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::cluster::ObjectId;
use crate::objects::Reference;

/// The `controllerName` of the GatewayClasses that are ours.
pub const CONTROLLER_NAME: &str = "evenkeel.dev/gateway-controller";

/// The status of every object that has to do with the Gateway.
pub type Statuses = BTreeMap<ObjectId, Arc<Status>>;

#[derive(Debug, PartialEq)]
pub enum Status {
    /// The status of a GatewayClass, a Gateway or a ListenerSet, which has one controller.
    Whole {
        conditions: Vec<Condition>,
        listeners: Vec<ListenerStatus>,
        other_fields: Map<String, Value>,
    },
    /// Our entries in the status of a route or a policy, which many Gateways may share.
    Entries(Vec<Entry>),
}

#[derive(Debug, PartialEq)]
pub struct ListenerStatus {
    pub name: String,
    pub route_kinds: Vec<&'static str>,
    pub attached_routes: usize,
    pub conditions: Vec<Condition>,
}

/// How a route stands with one parent, or a policy with one Gateway.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub parent: Reference,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub kind: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

pub const ACCEPTED: &str = "Accepted";
pub const PROGRAMMED: &str = "Programmed";
pub const RESOLVED_REFS: &str = "ResolvedRefs";

impl Condition {
    /// A condition that holds unless there is a `fault`. The API's reason for success is the
    /// condition's own name.
    pub fn unless(kind: &'static str, fault: Option<&Fault>) -> Self {
        match fault {
            None => Self { kind, holds: true, reason: kind, message: String::new() },
            Some(fault) => Self { holds: false, ..Self::because_of(kind, fault) },
        }
    }

    /// A condition that holds, and that tells of a `fault`.
    pub fn because_of(kind: &'static str, fault: &Fault) -> Self {
        Self { kind, holds: true, reason: fault.reason, message: fault.message.clone() }
    }
}

/// Something wrong with an object: one of the API's reasons, and a sentence for its owner.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }

    /// One fault that has the first one's reason and the messages of all.
    pub fn of_all<'a>(faults: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut faults = faults.into_iter();
        let mut all = faults.next()?.clone();
        for fault in faults {
            if !all.message.contains(&fault.message) {
                all.message = format!("{}; {}", all.message, fault.message);
            }
        }
        Some(all)
    }
}
