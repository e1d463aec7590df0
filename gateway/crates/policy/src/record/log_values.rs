//! One request's values for `access_log.fields`.

use std::borrow::Cow;

use evenkeel_config::{LogFields, Variable};

use crate::protocol::message::Fields;
use crate::protocol::path;
use crate::routing::decision::RoutedRequest;
use crate::routing::render::{Place, render};
use crate::routing::variables::{Groups, RequestView, Variables};

/// A field is cut to this, so that a client cannot fill the log's backlog with a few requests.
const MAX_FIELD_BYTES: usize = 2_048;

/// The values that the log's fields take from a request's head. They outlast the head, and any reload.
pub(crate) struct LogValues {
    fields: LogFields,
    /// In the order of the fields' variables.
    values: Vec<Vec<u8>>,
}

impl LogValues {
    pub fn read(fields: &LogFields, request: &RequestView<'_, impl Fields + ?Sized>) -> Self {
        let sent = path::without_query(request.target);
        let reads_path = fields.variables().contains(&Variable::Path);
        let resolved = reads_path.then(|| path::resolved(sent)).flatten();
        let (path, groups) = (resolved.as_deref().unwrap_or(sent), Groups::default());
        let value_of = |variable| {
            let value = request.value(variable, path, &groups);
            value[..value.len().min(MAX_FIELD_BYTES)].to_vec()
        };
        Self { fields: fields.clone(), values: fields.variables().iter().map(value_of).collect() }
    }

    /// Has the request's guards keep what they learn of the variables that the head has left empty.
    pub fn ask_guards(&self, routed: &mut RoutedRequest) {
        for guard in routed.guards_mut().filter(|guard| guard.config.asks_for_credentials()) {
            let all = self.fields.variables().iter().zip(&self.values);
            guard.also_learn(all.filter(|(_, value)| value.is_empty()).map(|(name, _)| name));
        }
    }

    /// Each field's name and its text, which the log's format has yet to escape.
    pub fn rendered<'a>(&'a self, routed: &RoutedRequest) -> Vec<(&'a str, Vec<u8>)> {
        let from_head = Variables { names: self.fields.variables(), values: &self.values };
        let value_of = |variable: &Variable| {
            let learned = routed.guards().find_map(|guard| guard.also_learned(variable));
            Cow::from(learned.unwrap_or_else(|| from_head.get(variable)))
        };
        let mut fields = Vec::with_capacity(self.fields.templates().len());
        for (name, template) in self.fields.templates() {
            let mut text = render(template, Place::Text, value_of).into_owned();
            text.truncate(MAX_FIELD_BYTES);
            fields.push((name.as_str(), text));
        }
        fields
    }
}
