//! HTTP/1.0 has no chunks: a body of unknown length ends with the connection.
//!
//! For an HTTP/2 backend Pingora turns chunking on after the last `ProxyHttp` hook, and only a module
//! runs later. Modules cost allocations, so this one is given only to HTTP/1.0 requests.

use std::any::Any;
use std::sync::LazyLock;

use async_trait::async_trait;
use http::Version;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use pingora_core::Result;
use pingora_core::modules::http::{HttpModule, HttpModuleBuilder, HttpModules, Module};
use pingora_http::ResponseHeader;
use pingora_proxy::Session;

pub fn accommodate(session: &mut Session) {
    static MODULES: LazyLock<HttpModules> = LazyLock::new(|| {
        let mut modules = HttpModules::new();
        modules.add_module(Box::new(NoChunks));
        modules
    });
    session.downstream_modules_ctx = MODULES.build_ctx();
    session.set_ignore_info_resp(true);
}

/// Has the connection closed after a response that an HTTP/1.0 client could not find the end of.
pub fn frame(session: &mut Session, response: &ResponseHeader) {
    if session.req_header().version == Version::HTTP_10
        && !response.headers.contains_key(CONTENT_LENGTH)
    {
        session.set_keepalive(None);
    }
}

struct NoChunks;

impl HttpModuleBuilder for NoChunks {
    fn init(&self) -> Module {
        Box::new(Self)
    }
}

#[async_trait]
impl HttpModule for NoChunks {
    async fn response_header_filter(
        &mut self,
        response: &mut ResponseHeader,
        _: bool,
    ) -> Result<()> {
        response.remove_header(&TRANSFER_ENCODING);
        Ok(())
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }
}
