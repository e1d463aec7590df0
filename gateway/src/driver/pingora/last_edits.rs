//! Edits that must come after the last `ProxyHttp` hook, where only a module runs. Modules cost
//! allocations, so a request is given this one only if it needs it.

use std::any::Any;
use std::sync::LazyLock;

use async_trait::async_trait;
use http::Version;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use pingora_core::Result;
use pingora_core::modules::http::{HttpModule, HttpModuleBuilder, HttpModules, Module};
use pingora_http::ResponseHeader;
use pingora_proxy::Session;

#[derive(Default)]
pub struct LastEdits {
    /// HTTP/1.0 has no chunks, which Pingora turns on late for an HTTP/2 backend.
    is_for_http10: bool,
    /// The head before compression. No hook is told whether a body follows it.
    pub if_empty: Option<ResponseHeader>,
}

impl LastEdits {
    pub fn of(session: &mut Session) -> Option<&mut Self> {
        static MODULES: LazyLock<HttpModules> = LazyLock::new(|| {
            let mut modules = HttpModules::new();
            modules.add_module(Box::new(LastEdits::default()));
            modules
        });
        if session.downstream_modules_ctx.get::<Self>().is_none() {
            session.downstream_modules_ctx = MODULES.build_ctx();
        }
        let is_for_http10 = session.req_header().version == Version::HTTP_10;
        let edits = session.downstream_modules_ctx.get_mut::<Self>()?;
        edits.is_for_http10 = is_for_http10;
        Some(edits)
    }
}

impl HttpModuleBuilder for LastEdits {
    fn init(&self) -> Module {
        Box::new(Self::default())
    }
}

#[async_trait]
impl HttpModule for LastEdits {
    async fn response_header_filter(&mut self, head: &mut ResponseHeader, end: bool) -> Result<()> {
        if let Some(plain) = self.if_empty.take_if(|_| end && !head.status.is_informational()) {
            *head = plain;
            head.set_version(Version::HTTP_11);
            head.insert_header(CONTENT_LENGTH, 0)?;
        }
        if self.is_for_http10 {
            head.remove_header(&TRANSFER_ENCODING);
        }
        Ok(())
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }
}
