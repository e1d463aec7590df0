//! The rules that keep namespaces apart: ReferenceGrants, and the namespaces that a parent allows.

use kube::core::{Selector, SelectorExt};

use crate::cluster::{Cluster, ObjectId};
use crate::objects::gateway::AllowedNamespaces;
use crate::objects::{Key, Reference, Spec};
use crate::status::Fault;

/// The object of kind `S` that `from` means by `reference`, if `from` may use it. The grant is
/// checked before anything else is known of the object, so a status does not tell whether another
/// namespace has it.
pub fn permitted<S: Spec>(
    cluster: &Cluster,
    from: &ObjectId,
    reference: &Reference,
) -> Result<Key, Fault> {
    let to = reference.key(&from.key.namespace);
    if to.namespace == from.key.namespace {
        return Ok(to);
    }
    let grants = cluster.grants.range(Key::new(&to.namespace, "")..);
    let mut grants = grants.take_while(|(key, _)| key.namespace == to.namespace);
    let is_granted = grants.any(|(_, grant)| {
        let is_for_user = grant.spec.from.iter().any(|own| {
            (&*own.group, &*own.kind) == (from.kind.group, from.kind.name)
                && own.namespace == *from.key.namespace
        });
        let is_for_object = grant.spec.to.iter().any(|own| {
            (&*own.group, &*own.kind) == (S::KIND.group, S::KIND.name)
                && own.name.as_deref().is_none_or(|name| name == &*to.name)
        });
        is_for_user && is_for_object
    });
    if is_granted {
        return Ok(to);
    }
    let message = format!(
        "no ReferenceGrant in {} lets a {} of {} use the {} {}",
        to.namespace,
        from.kind.name,
        from.key.namespace,
        S::KIND.name,
        to.name
    );
    Err(Fault::new("RefNotPermitted", message))
}

/// Whether a parent in the namespace `own` takes children from `namespace`. `default` stands in for
/// a `from` that is left out.
pub fn allows(
    cluster: &Cluster,
    allowed: &AllowedNamespaces,
    default: &str,
    own: &str,
    namespace: &str,
) -> bool {
    match allowed.from.as_deref().unwrap_or(default) {
        "All" => true,
        "Same" => own == namespace,
        "Selector" => {
            let selector = allowed.selector.clone().and_then(|own| Selector::try_from(own).ok());
            let namespace = cluster.namespaces.get(&Key::new("", namespace));
            let labels = namespace.and_then(|namespace| namespace.metadata.labels.as_ref());
            selector.zip(labels).is_some_and(|(selector, labels)| selector.matches(labels))
        }
        _ => false,
    }
}
