//! Answers that the configuration spells out: `respond` and `error_pages`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use http::HeaderValue;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::{ConfigError, shorten};
use crate::route::loader::Loader;
use crate::values::file_store::FileStore;
use crate::values::forms::Within;
use crate::values::from_text;
use crate::values::template::Template;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Page {
    /// Default: 200 in `respond`, and an error's own. 444 closes the connection with no answer.
    #[serde(with = "Within::<200, 599>")]
    pub status: Option<u32>,
    /// The body, as text.
    pub body: Option<Template>,
    /// The body, from a file of up to 1 MiB. It is read at the start and in each reload.
    file: Option<PathBuf>,
    /// Default: plain text, or what the file's name says.
    pub content_type: Option<String>,
    /// Of `file`.
    #[serde(skip)]
    pub contents: Option<Bytes>,
}

pub type ErrorPages = BTreeMap<ErrorStatus, Page>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String", extend("pattern" = "^[45][0-9][0-9]$"))]
pub struct ErrorStatus(pub u16);

impl Page {
    pub fn with_text(text: String) -> Self {
        Self { contents: Some(text.into()), ..Self::default() }
    }

    pub(crate) fn with_status(status: u32) -> Self {
        Self { status: Some(status), ..Self::default() }
    }

    pub fn has_body(&self) -> bool {
        self.body.is_some() || self.file.is_some()
    }

    pub(crate) fn finish(
        &mut self,
        store: FileStore<'_>,
        loader: &mut Loader,
    ) -> Result<(), ConfigError> {
        if self.body.is_some() && self.file.is_some() {
            return Err(ConfigError::new("takes `body` or `file`, not both"));
        }
        if let Some(status @ (204 | 205 | 304 | 444)) = self.status.filter(|_| self.has_body()) {
            return Err(ConfigError::new(format!("a {status} has no body; leave that out")));
        }
        if self.content_type.as_ref().is_some_and(|text| text.parse::<HeaderValue>().is_err()) {
            return Err(
                ConfigError::new("holds a line break or control character").under("content_type")
            );
        }
        if let Some(file) = &self.file {
            self.contents =
                Some(loader.page(&store.on_disk(file).map_err(|error| error.under("file"))?)?);
            let guessed = mime_guess::from_path(file).first_raw();
            self.content_type = self.content_type.take().or(guessed.map(str::to_owned));
        }
        Ok(())
    }
}

pub(crate) fn finish_error_pages(
    pages: &mut ErrorPages,
    store: FileStore<'_>,
    loader: &mut Loader,
) -> Result<(), ConfigError> {
    pages.iter_mut().try_for_each(|(status, page)| {
        page.finish(store, loader)
            .map_err(|error| error.under(&status.0.to_string()).under("error_pages"))
    })
}

impl<'de> Deserialize<'de> for ErrorStatus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| match text.parse() {
            Ok(status @ 400..=599) => Ok(Self(status)),
            _ => Err(format!("expected one status from 400 to 599, found `{}`", shorten(text))),
        })
    }
}
